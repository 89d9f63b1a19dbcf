/* The scheduler's state. Only the state machine changes it; the service and the store read it. The
 * enums have the protocol's numbers. */
#pragma once

#include "common/base/agenda.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/net/certificate.h"
#include "common/net/identity.h"
#include "common/tensor/arguments.h"

enum role {
    ROLE_WORKER = 1,
    ROLE_SERVER,
    ROLE_END
};
enum order {
    ORDER_LOCALITY = 1,
    ORDER_ID
};
enum transport {
    TRANSPORT_AUTO = 1,
    TRANSPORT_TLS,
    TRANSPORT_PLAINTEXT
};
enum run_state {
    RUN_FORMING = 1,
    RUN_READY,
    RUN_FINISHED,
    RUN_FAILED,
    RUN_STATE_END
};
enum node_state {
    NODE_WAITING = 1,
    NODE_ACTIVE,
    NODE_FINISHED,
    NODE_LOST
};

enum event_type {
    EVENT_JOB_READY = 1,
    EVENT_NODE_LOST,
    EVENT_GROUP_FAILED,
    EVENT_WORKERS_FINISHED,
    EVENT_JOB_FINISHED,
    EVENT_JOB_FAILED,
    EVENT_PROBE,
};

typedef char name_text[LIMIT_NAME_BYTES + 1];

/* In a request, 0 is unstated; for `servers`, where that is a real value, this is. */
#define SERVERS_UNSTATED INT64_MIN

struct job_settings {
    int64_t workers;
    int64_t servers;
    int64_t on_failure;
    int64_t order;
    int64_t transport;
    int64_t node_timeout_ms;
};

/* There is none while its status is MUSTER_OK. */
struct cause {
    muster_error error;
    name_text node_id;
};

struct event {
    struct list_entry in_run;
    uint64_t sequence;
    enum event_type type;
    enum run_state state;
    uint64_t epoch;
    struct cause cause;
    uint64_t communicator_id;
    const struct node *suspect; /* For a probe, which is never kept. */
};

/* A collective that a node said it was waiting in. */
struct call_report {
    uint64_t communicator_id; /* 0 if there is none. */
    int32_t device;
    uint64_t sequence; /* 0 for a send or a receive. */
    uint32_t history;
    struct arguments arguments;
    int64_t elapsed_ms;
    int32_t waiting_for[LIMIT_CALL_PEERS];
    size_t waiting_count;
};

struct node {
    struct run *run;
    struct list_entry in_run;
    struct list_entry in_witnesses;
    name_text id;
    name_text incarnation;
    char lease[TOKEN_DIGITS + 1];
    struct identity identity;
    enum role role;
    enum node_state state;
    int32_t rank;           /* -1 until the run has filled. */
    int32_t requested_rank; /* Or -1. */
    int64_t join_timeout_ms;

    name_text locality;
    char address[LIMIT_ADDRESS_BYTES + 1];
    char fingerprint[FINGERPRINT_DIGITS + 1];
    uint8_t cpu_mask[LIMIT_CPU_MASK_BYTES];
    size_t cpu_mask_size;
    int32_t pid;
    name_text version;
    bool can_probe;

    struct alarm alarm;
    int64_t heard_ms;
    void *watcher;    /* The caller who reads its events. */
    bool is_in_grace; /* Its event stream closed, and nothing was heard since. */
    int64_t grace_end_ms;
    const char *fate; /* Why it is NODE_LOST, if that was not the run's first cause. */

    struct call_report call; /* The one that it has waited in longest. */
    name_text call_group;
    uint64_t heartbeats;
    struct cause unheard; /* A disagreement in a communicator that it left without an error. */
    struct list waiters;
    struct list memberships;
};

/* A node's place in a generation, for one of its devices. */
struct member {
    struct generation *generation;
    struct node *node; /* Nodes outlive generations. */
    struct list_entry in_node;
    name_text request_id;
    int32_t device;
    int32_t rank;
    int32_t task;
    bool has_left;
    bool has_left_content;    /* It saw no error, and `known` is its last call. */
    struct call_report known; /* The latest collective that it described. */
    struct call_report wait;  /* Current if `waited_at` is its node's count of heartbeats. */
    uint64_t waited_at;
    uint64_t asked_sequence; /* A call of its that another member is stuck in, or 0. */
    const struct member *asked_by;
};

/* What members must agree on for an instance. */
struct instance_terms {
    struct arguments arguments; /* The implementation is its algorithm; the root, its source. */
    uint64_t shape[LIMIT_DIMENSIONS];
    size_t dimensions;
};

struct instance {
    struct generation *generation;
    struct list_entry in_generation;
    name_text key;
    struct instance_terms terms; /* Once it is resolved. */
    bool is_resolved;
    muster_error failure;
    struct list waiters;
    int32_t asking;
};

/* One forming of a group. Freed when the last member has let go of it. */
struct generation {
    struct group *group;
    uint64_t number;
    uint64_t communicator_id;
    char communicator_key[TOKEN_DIGITS + 1];
    struct cause failure;
    const struct member *first_content; /* To have left so. */
    name_text device_type;
    struct list instances;
    struct index instances_by_key;
    int32_t *members_per_task;
    int32_t task_count;
    int32_t holders;
    int32_t size;
    struct member members[];
};

struct group {
    struct run *run;
    struct list_entry in_run;     /* Keyed groups only. */
    struct list_entry in_forming; /* While it has waiters. */
    name_text key;
    enum role world_of; /* 0 for a keyed group. */
    uint64_t generation_count;
    size_t live_generations;
    struct generation *latest; /* Or NULL. */
    int32_t size;              /* Of the generation that is forming. */
    int32_t asking;            /* Members, some of which may have several waiters. */
    bool has_devices;
    struct list waiters;
};

struct device_link {
    int32_t device;
    int32_t strength;
};

/* What a member says about where it belongs among the others. */
struct seating {
    int32_t device;
    int32_t rank; /* -1 unless it chooses. */
    name_text device_type;
    int32_t ring_order[LIMIT_NODE_DEVICES];
    size_t ring_size;
    struct device_link links[LIMIT_NODE_DEVICES];
    size_t link_count;
};

/* A blocked CompleteGroup, CompleteInstance or Finish. */
struct waiter {
    struct node *node;
    struct group *group; /* At most one of these two is set. */
    struct instance *instance;
    struct list_entry in_node;
    struct list_entry in_queue;
    struct alarm alarm;
    int64_t since_ms;
    void *caller;

    name_text request_id;
    struct seating seating;

    const struct member *member;
    struct instance_terms terms;
    bool is_source;
};

/* The nodes of one role. */
struct roster {
    int32_t size;
    int32_t present;
    int32_t finished;
    struct node **by_rank; /* While forming, holds only those that asked for their rank. */
    struct group world;
};

struct run {
    struct scheduler *scheduler;
    struct job *job;
    struct list_entry in_job;
    struct list_entry in_ended;
    name_text id;
    enum run_state state;
    uint64_t epoch;
    struct job_settings settings;
    int64_t heartbeat_ms;
    struct cause first_cause;
    struct cause group_failure;
    int64_t group_failure_ms;

    struct roster rosters[ROLE_END];
    struct list nodes;
    struct list retired; /* Replaced or withdrawn before they had a rank. */
    struct list witnesses;
    struct index nodes_by_id;

    struct list groups; /* Least recently used first. */
    struct list forming;
    struct index groups_by_key;
    uint64_t communicator_count;
    size_t instance_count;
    struct list finishers;

    struct list events;
    uint64_t event_count;

    int64_t started_ms;
    int64_t ended_ms;
    struct alarm deadline; /* To form; once ended, to be forgotten. */
    struct alarm pulse;
    int64_t watched_ms;
    int64_t fresh_until_ms; /* After a pause of the scheduler's own, nobody is lost before this. */
};

struct job {
    struct list_entry in_scheduler;
    uint64_t number; /* Rises along that list. */
    name_text name;
    struct list runs; /* Oldest first; only the last can be live. */
};

static inline bool run_is_live(const struct run *run)
{
    return run->state != RUN_FINISHED && run->state != RUN_FAILED;
}
