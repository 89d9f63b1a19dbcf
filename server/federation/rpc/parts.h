/* What the front's files share. */
#pragma once

#include "common/protocol/federation/federation_methods.h"
#include "server/federation/rpc/fl_service.h"
#include "server/federation/rpc/job_nodes.h"

struct fl_service {
    struct fl_service_options options;
    struct rpc_server *server;
    struct directory *directory;
    struct event *wakeup;
    struct event *ticker;
    struct event *slot_timer;
    struct replica_view view;
    struct federation_state state;

    struct index callers;
    struct list calls;
    struct list held;            /* They wait for the view to change, */
    struct list queued;          /* for a turn to move a model, */
    struct list transferring;    /* or have one. */
    struct job_nodes *job_nodes; /* NULL on a server that stands alone. */
    struct list unchecked;       /* Reviewers that wait for the next look-up of the job's nodes. */
    struct list checking;        /* Reviewers that wait for the look-up under way. */
    size_t most_held;
    size_t slot_count;
    uint64_t spooled_bytes;
    size_t head_bytes; /* That uploads with long lists of tensors take. */
    size_t most_head_bytes;

    uint64_t counted_attempt;
    uint64_t attempts[2]; /* Failed, and succeeded. */
    uint64_t verdicts[VERDICT_FINISHED + 1];
};

struct fl_call;

/* A kind of call. After any of these but the last, the visit may be gone. */
struct fl_call_ops {
    size_t size; /* Of its struct, which starts with the visit. */
    void (*answered)(struct fl_call *call, const struct answer *answer);
    void (*got_slot)(struct fl_call *call); /* It may move its model. */
    void (*view_changed)(
        struct fl_call *call); /* It is held or seated, and the view has changed. */
    void (*drained)(struct fl_call *call);
    void (*fini)(struct fl_call *call);
};

/* A call that is under way. */
struct fl_call {
    struct fl_service *service;
    const struct fl_call_ops *ops;
    struct rpc_call *rpc;
    const struct rpc_method *method;
    struct caller *caller;
    struct list_entry in_service;
    struct list_entry in_queue;
    struct proposal *proposal;             /* While the council has it. */
    void (*allowed)(struct fl_call *call); /* From reviewers_check. */
    struct answer held_answer;
    int64_t hold_until_ms;
    int64_t answered_ms;
    int64_t moved_ms;
    uint64_t spooled_bytes;
    char client[LIMIT_NAME_BYTES + 1];
};

extern const struct rpc_route fl_service_routes[];
extern const size_t fl_service_route_count;

/* Where these four give false or NULL, they have ended the call. */
bool fl_service_check_job(const struct fl_service *service, struct rpc_call *rpc);
void *fl_call_new(struct fl_service *service, struct rpc_call *rpc, const struct rpc_method *method,
                  const struct fl_call_ops *ops);
bool fl_call_set_client(struct fl_call *call, const char *stated);
bool fl_call_set_wait(struct fl_call *call, int64_t wait_ms);

/* Logs who asks for a change. */
void fl_call_log_request(const struct fl_call *call, const char *request);

/* These end the visit. */
void fl_call_finish(struct fl_call *call, const muster_error *error);
void fl_call_reply(struct fl_call *call, const struct answer *answer);
void fl_call_run_out_of_memory(struct fl_call *call);

/* Sends the answer in whatever its method returns. The head may be NULL. */
void fl_call_send(struct fl_call *call, const struct answer *answer, Muster__V1__ModelHead *head);

/* A refusal ends the visit, and an answer goes to its errand. The upload may be NULL. */
void fl_call_propose(struct fl_call *call, const Muster__V1__Proposal *message,
                     struct model *upload);
void fl_call_take_answer(struct proposal *proposal);

/* Concludes with the answer: at once, or if it may be held, once that time is up. */
void fl_call_hold(struct fl_call *call, const struct answer *answer);

/* Asks for a turn to move a model, of which so much goes to the disk. */
void fl_call_wait_for_slot(struct fl_call *call, uint64_t spooled_bytes);
void fl_call_dequeue(struct fl_call *call);
void fl_calls_assign_slots(struct fl_service *service);
void fl_calls_tick(struct fl_service *service);

static inline bool fl_call_has_slot(const struct fl_call *call)
{
    return call->in_queue.list == &call->service->transferring;
}

/* Calls `allowed`, at once or later, if the caller may review aggregates; or else ends the visit.
 */
void reviewers_check(struct fl_call *call, void (*allowed)(struct fl_call *call));

/* The callback of the front's `job_nodes`. */
void reviewers_on_look_up(void *context, const muster_error *error);

/* True in safe mode. */
bool fl_service_is_in_safe_mode(const struct fl_service *service, struct answer *out);

rpc_handler handle_start, handle_get_model, handle_pull_aggregate;
rpc_handler handle_upload, handle_update, handle_push_weights, handle_new_instance;
rpc_handler handle_post_note, handle_get_notes;
rpc_handler handle_push_metrics, handle_enable, handle_disable, handle_get_status;
