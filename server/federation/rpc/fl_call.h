/* A call to the Federation service, from its arrival to its end. A call may wait for three things:
 * for the replica to answer its proposal, for the round to change so that it gets a better answer,
 * and for one of the limited slots in which a model is transferred.
 *
 * Ending a call frees it, so it must not be used after a function that may have ended it. */
#pragma once

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/rpc/method.h"
#include "common/rpc/server.h"
#include "server/federation/core/model.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/service_state.h"

struct fl_call;

/* The callbacks of one kind of call. Any of them except `fini` may end the call. */
struct fl_call_ops {
    size_t size; /* The size of the kind's own struct, which begins with the fl_call. */
    /* Called with the replica's answer to the call's proposal. */
    void (*answered)(struct fl_call *call, const struct answer *answer);
    void (*got_slot)(struct fl_call *call); /* Called when the call gets a transfer slot. */
    /* Called when the round's state changes, if this call is held or is transferring a model. */
    void (*view_changed)(struct fl_call *call);
    void (*drained)(struct fl_call *call); /* Called when the connection can take more data. */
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
    struct proposal *proposal; /* Set while the call waits for the replica's answer. */
    /* The continuation that was given to reviewers_check. */
    void (*allowed)(struct fl_call *call);
    struct answer held_answer;
    int64_t hold_until_ms;
    /* When the caller was last sent an answer, or else when the call came. */
    int64_t answered_ms;
    /* When the transfer last made progress. */
    int64_t moved_ms;
    uint64_t spooled_bytes;
    char client[LIMIT_NAME_BYTES + 1];
};

/* Whether the call may transfer a model now. */
static inline bool fl_call_has_slot(const struct fl_call *call)
{
    return call->in_queue.list == &call->service->transferring;
}

/* Allocates the struct of `ops->size` bytes that begins with the fl_call. If the caller is refused
 * or memory ran out, it ends the RPC and returns NULL. */
void *fl_call_new(struct fl_service *service, struct rpc_call *rpc, const struct rpc_method *method,
                  const struct fl_call_ops *ops);

/* Sets the client's name from its certificate, or without TLS from `stated`. Returns false if it
 * has ended the call because the name is wrong. */
bool fl_call_set_client(struct fl_call *call, const char *stated);

/* Sets for how long the call may be held. Returns false if it has ended the call because the time
 * is out of range. */
bool fl_call_set_wait(struct fl_call *call, int64_t wait_ms);

/* Logs who asks for a change. `request` follows the word "asks". */
void fl_call_log_request(const struct fl_call *call, const char *request);

/* Ends the call with that error, or with success if it is NULL. */
void fl_call_finish(struct fl_call *call, const muster_error *error);

/* Sends the answer, and ends the call. */
void fl_call_reply(struct fl_call *call, const struct answer *answer);

/* Ends the call with an error that says that memory ran out. */
void fl_call_run_out_of_memory(struct fl_call *call);

/* Sends the answer in the message type that the call's method returns. The head may be NULL. */
void fl_call_send(struct fl_call *call, const struct answer *answer, Muster__V1__ModelHead *head);

/* Queues a proposal for the replica. The upload may be NULL. If memory runs out, this ends the
 * call. */
void fl_call_propose(struct fl_call *call, const Muster__V1__Proposal *message,
                     struct model *upload);

/* Takes back a proposal from the replica, and frees it. A refusal ends its call, and an answer goes
 * to the call's `answered`. */
void fl_call_take_answer(struct proposal *proposal);

/* Keeps the call waiting for a better answer than this one. If it may not wait, or once its time is
 * up, it ends with this answer. */
void fl_call_hold(struct fl_call *call, const struct answer *answer);

/* Queues the call for a transfer slot. `spooled_bytes` is how much the transfer will write to the
 * disk. */
void fl_call_wait_for_slot(struct fl_call *call, uint64_t spooled_bytes);

/* Takes the call out of whichever queue it is in, and frees its slot if it has one. */
void fl_call_dequeue(struct fl_call *call);

/* Gives free slots to the calls that have waited longest. */
void fl_calls_assign_slots(struct fl_service *service);

/* Ends the holds that have expired and the transfers that have stalled, and tells waiting callers
 * that they are still pending. */
void fl_calls_tick(struct fl_service *service);
