/* What the front's files share. */
#pragma once

#include "common/protocol/federation/federation_methods.h"
#include "server/federation/rpc/front.h"
#include "server/federation/rpc/job_nodes.h"

struct front {
    struct front_options options;
    struct rpc_server *server;
    struct directory *directory;
    struct event *wakeup;
    struct event *ticker;
    struct event *usher;
    struct view view;
    struct ledger ledger;

    struct index callers;
    struct list visits;
    struct list held;            /* They wait for the view to change, */
    struct list queued;          /* for a turn to move a model, */
    struct list moving;          /* or have one. */
    struct job_nodes *job_nodes; /* NULL on a server that stands alone. */
    struct list unchecked;       /* Reviewers that wait for the next look-up of the job's nodes. */
    struct list checking;        /* Reviewers that wait for the look-up under way. */
    size_t most_held;
    size_t most_moving;
    uint64_t spooled_bytes;
    size_t head_bytes; /* That uploads with long lists of tensors take. */
    size_t most_head_bytes;

    uint64_t counted_attempt;
    uint64_t attempts[2]; /* Failed, and succeeded. */
    uint64_t verdicts[VERDICT_FINISHED + 1];
};

struct visit;

/* A kind of call. After any of these but the last, the visit may be gone. */
struct errand {
    size_t size; /* Of its struct, which starts with the visit. */
    void (*answered)(struct visit *visit, const struct answer *answer);
    void (*seated)(struct visit *visit); /* It may move its model. */
    void (*viewed)(struct visit *visit); /* It is held or seated, and the view has changed. */
    void (*drained)(struct visit *visit);
    void (*fini)(struct visit *visit);
};

/* A call that is under way. */
struct visit {
    struct front *front;
    const struct errand *errand;
    struct rpc_call *call;
    const struct rpc_method *method;
    struct caller *caller;
    struct list_entry in_front;
    struct list_entry in_line;
    struct proposal *proposal;            /* While the council has it. */
    void (*allowed)(struct visit *visit); /* From reviewers_check. */
    struct answer held_answer;
    int64_t hold_until_ms;
    int64_t answered_ms;
    int64_t moved_ms;
    uint64_t spooled_bytes;
    char client[LIMIT_NAME_BYTES + 1];
};

extern const struct rpc_route front_routes[];
extern const size_t front_route_count;

/* Where these four give false or NULL, they have ended the call. */
bool front_lets_in(const struct front *front, struct rpc_call *call);
void *visit_new(struct front *front, struct rpc_call *call, const struct rpc_method *method,
                const struct errand *errand);
bool visit_name_client(struct visit *visit, const char *stated);
bool visit_may_wait(struct visit *visit, int64_t wait_ms);

/* Logs who asks for a change. */
void visit_note(const struct visit *visit, const char *wish);

/* These end the visit. */
void visit_finish(struct visit *visit, const muster_error *error);
void visit_conclude(struct visit *visit, const struct answer *answer);
void visit_run_out_of_memory(struct visit *visit);

/* Sends the answer in whatever its method returns. The head may be NULL. */
void visit_send(struct visit *visit, const struct answer *answer, Muster__V1__ModelHead *head);

/* A refusal ends the visit, and an answer goes to its errand. The upload may be NULL. */
void visit_propose(struct visit *visit, const Muster__V1__Proposal *message, struct model *upload);
void visit_hear(struct proposal *proposal);

/* Concludes with the answer: at once, or if it may be held, once that time is up. */
void visit_hold(struct visit *visit, const struct answer *answer);

/* Asks for a turn to move a model, of which so much goes to the disk. */
void visit_queue(struct visit *visit, uint64_t spooled_bytes);
void visit_leave_line(struct visit *visit);
void visits_seat(struct front *front);
void visits_tick(struct front *front);

static inline bool visit_is_seated(const struct visit *visit)
{
    return visit->in_line.list == &visit->front->moving;
}

/* Calls `allowed`, at once or later, if the caller may review aggregates; or else ends the visit.
 */
void reviewers_check(struct visit *visit, void (*allowed)(struct visit *visit));

/* The callback of the front's `job_nodes`. */
void reviewers_hear(void *context, const muster_error *error);

/* True in safe mode. */
bool front_is_closed(const struct front *front, struct answer *out);

rpc_handler handle_start, handle_get_model, handle_pull_aggregate;
rpc_handler handle_upload, handle_update, handle_push_weights, handle_new_instance;
rpc_handler handle_post_note, handle_get_notes;
rpc_handler handle_push_metrics, handle_enable, handle_disable, handle_get_status;
