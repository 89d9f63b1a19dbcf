/* Groups, their generations and members, and blocked calls. The code that changes them is in
 * groups/ and waiter.c.
 *
 * A group is a key under which members gather. Each time enough have come, they form a generation,
 * which is one communicator. Each role also has a built-in group of all its ranks, the world. */
#pragma once

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/random.h"
#include "common/base/timer_heap.h"
#include "common/tensor/arguments.h"
#include "server/scheduler/core/model/types.h"

/* A collective or a message that a node has described in a heartbeat. */
struct call_report {
    uint64_t communicator_id; /* 0 if there is no call. */
    int32_t device;
    uint64_t sequence; /* 0 for a send or a receive. */
    uint32_t history;  /* A hash of the member's earlier calls. */
    struct arguments arguments;
    int64_t elapsed_ms;
    int32_t waiting_for[LIMIT_CALL_PEERS];
    size_t waiting_count;
};

/* A node's place in a generation, for one of its devices. */
struct member {
    struct generation *generation;
    struct node *node;
    uint64_t node_number;
    struct list_entry in_node;
    name_text request_id;
    int32_t device;
    int32_t rank;
    int32_t task;  /* The node's index among the generation's nodes. */
    uint64_t step; /* The last training step that the member had committed when it joined. */
    /* The member is in its node's `memberships`, and so keeps the generation allocated. */
    bool is_held;
    bool has_reported; /* The member has called ReportDone. */
    bool has_left;
    bool has_left_cleanly;         /* The member saw no error, and `known` is its last call. */
    struct call_report known;      /* The latest collective that the member described. */
    struct call_report wait;       /* The call that the member was last seen waiting in. */
    uint64_t waited_at;            /* The number of the heartbeat that reported `wait`. */
    uint64_t asked_sequence;       /* A call that the member is to be asked to describe, or 0. */
    const struct member *asked_by; /* The member that is stuck in that call. */
};

/* What members must agree on for an instance. */
struct instance_terms {
    /* `algorithm` holds the protocol's implementation, and `root` its source rank. */
    struct arguments arguments;
    uint64_t shape[LIMIT_DIMENSIONS];
    size_t dimensions;
};

/* One collective on which a generation's members agree before they run it. */
struct instance {
    struct generation *generation;
    struct list_entry in_generation;
    name_text key;
    struct instance_terms terms; /* Valid once the instance is resolved. */
    bool is_resolved;
    muster_error failure;
    struct list waiters;
    int32_t arrived_count; /* Counts members. With retries, one may have several waiters. */
};

/* One forming of a group. It is freed when the last member has released it. */
struct generation {
    struct group *group;
    uint64_t number;
    uint64_t communicator_id;
    char communicator_key[TOKEN_DIGITS + 1];
    uint64_t epoch;
    uint64_t step;       /* The highest step among the members. */
    int32_t source_rank; /* The lowest rank that has that step. */
    bool is_copy_needed; /* The members' steps differ. */
    bool wants_report;   /* A change of size waits for every member's ReportDone. */
    int32_t reports;
    struct cause failure;
    /* The first member that left without an error. The others' last calls are compared with its
     * last call. */
    const struct member *first_left_cleanly;
    name_text device_type;
    const struct member *first_left; /* The lowest rank that has left, or NULL. */
    struct list instances;           /* The instances that have no waiters. */
    struct list open_instances;      /* The instances that may have waiters. */
    struct index instances_by_key;
    int32_t *members_per_task;
    int32_t task_count;
    int32_t holders; /* The number of members with `is_held`. */
    int32_t size;
    struct member members[];
};

/* The pair of nodes whose link failed last. `count` is the number of consecutive generations in
 * which that link has failed. */
struct link_failures {
    uint64_t nodes[2];
    uint64_t generation;
    uint64_t step;
    int32_t count;
};

struct group {
    struct run *run;
    struct list_entry in_run;     /* A world is not in this list. */
    struct list_entry in_forming; /* Linked while the group has waiters. */
    struct list_entry in_idle;    /* Linked while a keyed group has no waiters and no generation. */
    name_text key;
    enum role world_of; /* 0 for a keyed group. */
    uint64_t generation_count;
    size_t live_generations;
    struct generation *latest; /* NULL before the first, and once the latest has been freed. */
    int32_t size;              /* The size of the generation that is forming. */
    int32_t arrived_count;     /* Counts members. With retries, one may have several waiters. */
    bool has_devices;
    struct link_failures link_failures;
    struct list waiters;
    struct index waiters_by_rank; /* The waiters that chose their own rank. */
};

struct device_link {
    int32_t device;
    int32_t strength;
};

/* What a member says about where it belongs in the order of ranks. */
struct member_placement {
    int32_t device;
    int32_t rank; /* -1 unless the member chooses its rank. */
    name_text device_type;
    int32_t ring_order[LIMIT_NODE_DEVICES];
    size_t ring_size;
    struct device_link links[LIMIT_NODE_DEVICES];
    size_t link_count;
};

/* A node's request to join a group's next generation. */
struct group_request {
    const char *key;
    int32_t size;
    const char *request_id;
    int64_t timeout_ms; /* 0 means the node's join timeout. */
    /* How long the caller will wait for an answer. The call is answered before then. */
    int64_t max_wait_ms;
    bool has_device;
    bool has_rank;
    struct member_placement placement;
    uint64_t step;
};

/* A blocked call. */
struct waiter {
    struct run *run;
    struct node *node; /* NULL if an admin made the call. */

    /* The call waits for at most one of `group`, `instance`, `barrier` and `entry`. A Finish sets
     * none of them. */
    struct group *group;
    struct instance *instance;
    struct barrier *barrier;
    struct entry *entry;
    bool is_parked; /* A spare has asked for the world. The call is queued once it has a rank. */

    /* Called when the waiter has left its queue, so that the queue's owner can update its counts.
     * May be NULL. */
    void (*on_withdrawn)(struct waiter *waiter);

    struct list_entry in_node;
    struct list_entry in_queue;
    struct timer timer;
    int64_t timeout_ms;
    void *caller;
    name_text request_id;

    /* `placement`, `rank_key` and `step` are set only in a call that waits for a group. */
    struct member_placement placement;
    char rank_key[32]; /* The key in `waiters_by_rank`: a rank and this pointer. May be empty. */
    uint64_t step;

    /* `member`, `terms` and `is_source` are set only in a call that waits for an instance. */
    const struct member *member;
    struct instance_terms terms;
    bool is_source;
};
