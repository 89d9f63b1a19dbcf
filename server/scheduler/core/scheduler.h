/* The scheduler as a pure state machine. It has no clock, socket or protobuf: time and requests go
 * in through these functions, and replies, pushes and records come out through its effects.
 *
 * A request that is refused changes nothing. A `caller` is any pointer by which the owner knows a
 * blocked call; each gets exactly one answer unless it is withdrawn. */
#pragma once

#include "server/scheduler/core/model/run_data.h"

/* Each names the type of its record's item. */
enum record_kind {
    RECORD_RUN,
    RECORD_NODE,
    RECORD_RECEIPT,
    RECORD_ROUTE, /* An entry. */
    RECORD_GROUP,
    RECORD_GENERATION,
    RECORD_MEMBER,
    RECORD_INSTANCE,
    RECORD_EVENT,
    RECORD_VALUE, /* An entry. */
    RECORD_LOG_LINE,
    RECORD_KIND_END
};

enum record_change {
    RECORD_CHANGED,
    RECORD_NOTABLE, /* The same, and worth telling an operator. */
    RECORD_DROPPED, /* With all that belongs to it. */
};

/* A change that must be stored before any later answer leaves. Heartbeats make none. */
struct record {
    enum record_kind kind;
    enum record_change change;
    const struct run *run;
    const void *item;
};

struct launcher;

/* What they are given is valid until they return. They must not call back into the scheduler. */
struct scheduler_effects {
    void *context;
    void (*random)(void *context, uint8_t *bytes, size_t size);
    void (*record)(void *context, const struct record *record);
    void (*group_formed)(void *context, void *caller, const struct member *member);
    void (*finished)(void *context, void *caller, const struct node *node, bool have_all_finished);
    void (*pushed)(void *context, void *caller, const struct job_event *event);
    /* Refuses a blocked call, or ends an event stream; with success if `error` is NULL. */
    void (*ended)(void *context, void *caller, const muster_error *error);
    void (*instance_resolved)(void *context, void *caller, const struct instance *instance);
    void (*found)(void *context, void *caller, const struct entry *entry);
    void (*passed)(void *context, void *caller);
    /* These are sent on a launcher's stream, which stays open. */
    void (*placed)(void *context, void *caller, const struct launcher *launcher);
    void (*still_waiting)(void *context, void *caller, const char *why);
    void (*launch_failed)(void *context, void *caller, const struct cause *cause);
    void (*launch_succeeded)(void *context, void *caller);
};

struct scheduler *scheduler_new(const struct scheduler_effects *effects);

/* Has no effects; blocked callers are not answered. */
void scheduler_free(struct scheduler *scheduler);

/* Sets the time of the requests that follow, and does what has come due. Times are stored and
 * shown, so they should count from 1970. */
void scheduler_advance(struct scheduler *scheduler, int64_t now_ms);
int64_t scheduler_now_ms(const struct scheduler *scheduler);
int64_t scheduler_next_due_ms(const struct scheduler *scheduler);

/* Since when the oldest caller has waited for us to shake hands, or 0 if none does. No node is lost
 * for a silence that may be this wait. */
void scheduler_note_queue(struct scheduler *scheduler, int64_t since_ms);

muster_status scheduler_register(struct scheduler *scheduler, const struct registration *stated,
                                 struct node **out, muster_error *error);

/* Finds the holder of a lease, and counts that as hearing from it. The node is valid until the next
 * scheduler_advance or scheduler_register. A lost node is refused, with why it was lost. A
 * removed one is found, and refused by the calls that it may no longer make. */
muster_status scheduler_renew_lease(struct scheduler *scheduler, const char *lease,
                                    const struct identity *identity, struct node **out,
                                    muster_error *error);

struct call_verdict {
    uint64_t communicator_id;
    struct cause cause;
    bool is_departure;
};

/* Notes the calls that a heartbeat reports, and fills at most one verdict for each. */
size_t scheduler_report_calls(struct node *node, const struct call_report *calls, size_t count,
                              struct call_verdict *verdicts);

/* Notes calls that the node was asked about. */
void scheduler_note_recalled_call(struct node *node, const struct call_report *call);

/* Gives calls to ask the node about, by communicator, device and sequence. */
size_t scheduler_take_questions(struct node *node, struct call_report *questions, size_t capacity);

struct instance_request {
    uint64_t communicator_id;
    int32_t device;
    const char *key;
    struct instance_terms terms;
    bool is_source;
    int64_t timeout_ms; /* These two as above. */
    int64_t max_wait_ms;
};

/* Unless they fail, these three answer through an effect, perhaps before they return. If the answer
 * is still to come, *out is the blocked call; otherwise NULL. */
muster_status scheduler_complete_group(struct node *node, const struct group_request *request,
                                       void *caller, struct waiter **out, muster_error *error);
muster_status scheduler_complete_instance(struct node *node, const struct instance_request *request,
                                          void *caller, struct waiter **out, muster_error *error);
muster_status scheduler_finish(struct node *node, int64_t timeout_ms, void *caller,
                               struct waiter **out, muster_error *error);
void scheduler_withdraw(struct waiter *waiter);

muster_status scheduler_leave(struct node *node, muster_error *error);
void scheduler_report_done(struct node *node, uint64_t communicator_id);

/* `last_call` is NULL unless all of the member's calls succeeded. */
void scheduler_leave_group(struct node *node, const char *key, const char *request_id,
                           int32_t device, const struct call_report *last_call);

/* The node's member for that device, or else its first. */
muster_status scheduler_find_member(const struct node *node, uint64_t communicator_id,
                                    int32_t device, struct member **out, muster_error *error);

/* For a signal from one of the node's own ranks to another of a generation that is still working.
 */
muster_status scheduler_find_receiver(struct node *node, uint64_t communicator_id,
                                      int32_t from_rank, int32_t to_rank, const struct member **out,
                                      muster_error *error);

/* The node says that others have failed to dial it while it was alive. */
void scheduler_note_detour(struct node *node);

/* Pushes the events after that one, then each new one. */
muster_status scheduler_watch(struct node *node, uint64_t after_sequence, void *caller,
                              muster_error *error);

/* The node's event stream closed from its side. This takes its own time, because advancing to it
 * could end the very stream that it is about. */
void scheduler_unwatch(struct node *node, int64_t now_ms);

/* `witness` dialled the node's peer port and was refused. */
void scheduler_report_refusal(struct node *prober, const char *node_id, const char *address);

struct abort_request {
    uint64_t communicator_id; /* 0 for the whole job. */
    const char *message;
    muster_status status;
    int32_t reason;
    bool has_rank;
    int32_t rank;
    int32_t device;
    const char *key; /* NULL or empty, unless it names the group instead. */
};

/* *out is the first cause, which may be an earlier one. */
muster_status scheduler_abort(struct node *node, const struct abort_request *stated,
                              const struct cause **out, muster_error *error);

/* The node gives itself up for lost. If it had finished, its run fails, even one that had finished.
 */
void scheduler_fail(struct node *node, const char *message);

/* An empty run id means the latest run. It is valid for as long as a node is. */
muster_status scheduler_find_run(const struct scheduler *scheduler, const struct identity *identity,
                                 const char *job, const char *run_id, struct run **out,
                                 muster_error *error);

/* An operator's calls. */
muster_status scheduler_abort_job(struct run *run, const char *reason, muster_error *error);
muster_status scheduler_evict(struct run *run, const char *node_id, const char *reason,
                              muster_error *error);

/* Evicts every node whose latest call came with such a certificate. */
typedef bool scheduler_is_revoked(const void *context, const char *certificate);
void scheduler_revoke(struct scheduler *scheduler, scheduler_is_revoked *is_revoked,
                      const void *context);

struct scale_request {
    int64_t sizes[ROLE_END]; /* Or UNSTATED. */
    const char *const *node_ids;
    size_t node_count;
    int64_t timeout_ms;
};

/* *sequence is that of the event which started the change, or 0 if there was nothing to do. */
muster_status scheduler_scale(struct run *run, const struct scale_request *request,
                              uint64_t *sequence, muster_error *error);
muster_status scheduler_cancel_scaling(struct run *run, muster_error *error);

/* Reading. */
const struct list *scheduler_jobs(const struct scheduler *scheduler);

/* Who is missing from the run, or from the group or barrier that has waited longest. Empty if
 * nobody is. */
struct description run_describe_forming(const struct run *run);

/* The nodes that others wait for and that wait for nobody themselves. Returns how many it gave. */
size_t run_list_awaited(const struct run *run, const struct node **nodes, size_t capacity);

/* Both of those. For a large run they may be up to a millisecond old for each hundred nodes. */
struct run_waits {
    int64_t found_ms;
    enum run_state state;
    struct description missing;
    const struct node *awaited[LIMIT_PAGE_ITEMS];
    size_t awaited_count;
};
void run_find_waits(struct run *run, struct run_waits *out);

/* A page of the nodes whose ids have the prefix, in the run's order. False if memory ran out. */
struct node_list {
    struct node *nodes[LIMIT_PAGE_ITEMS];
    size_t count;
    bool has_more;
};
bool run_list_nodes(struct run *run, const char *prefix, size_t first, struct node_list *out);

/* "rank 2 (node gpu-7)", "server 0 (node s)", or "node gpu-7" before it has a rank. */
struct node_label {
    char text[LIMIT_NAME_BYTES + 32];
};
struct node_label node_label_of(const struct node *node);

const char *run_state_name(enum run_state state);
