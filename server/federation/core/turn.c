#include "server/federation/core/turn.h"

#include <muster/collectives.h>
#include <muster/comm.h>
#include <stdatomic.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/federated/terms.h"
#include "common/rpc/message.h"
#include "server/federation/core/aggregate.h"
#include "server/federation/core/apply.h"
#include "server/federation/core/attempt.h"
#include "server/federation/core/delta_sum.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/model.h"
#include "server/federation/core/model_step.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/publish.h"
#include "server/federation/core/replica_state.h"
#include "server/federation/core/rounds.h"

/* How long a server waits for proposals before it takes a turn. No turn begins until every server
 * comes to it, so a request may wait this long too. The busy pause applies for BUSY_FOR_MS after
 * any proposal. After that, the quiet pause applies while an instance is running, and otherwise the
 * idle one. */
enum {
    BUSY_PAUSE_MS = 2,
    QUIET_PAUSE_MS = 25,
    IDLE_PAUSE_MS = 100,
    BUSY_FOR_MS = 250
};

static bool write_turn(const struct replica *replica, struct buffer *to)
{
    ProtobufCBinaryData proposals[LIMIT_TURN_PROPOSALS];
    Muster__V1__Turn turn = MUSTER__V1__TURN__INIT;
    turn.now_ms = clock_now_ms();
    turn.calendar_ms = turn.now_ms + clock_calendar_offset_ms();
    turn.proposals = proposals;
    LIST_EACH (const struct proposal, proposal, &replica->taken, entry)
        proposals[turn.n_proposals++] = (ProtobufCBinaryData){
            buffer_size(&proposal->bytes), (uint8_t *)buffer_data(&proposal->bytes)};
    return message_encode(&turn.base, to);
}

static muster_status apply_encoded_proposal(struct replica *replica,
                                            const ProtobufCBinaryData *bytes,
                                            struct apply_context *context, muster_error *error)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    muster_status status = message_decode(&muster__v1__proposal__descriptor, bytes->data,
                                          bytes->len, &arena, &message, error);
    if (status == MUSTER_OK) {
        context->message = (const Muster__V1__Proposal *)message;
        status = replica_apply(replica, context, error);
    }
    arena_fini(&arena);
    replica->busy_ms = clock_now_ms();
    if (context->own != NULL) {
        context->own->answer = context->answer;
        context->own->refusal = context->refusal;
        /* Release the upload on this thread, since freeing a large file would hold up the event
         * loop. */
        model_release(context->own->upload);
        context->own->upload = NULL;
    }
    return status;
}

static muster_status apply_turn(struct replica *replica, int32_t rank, const Muster__V1__Turn *turn,
                                muster_error *error)
{
    const bool is_own = rank == MAX(muster_comm_rank(replica->world), 0);
    struct proposal *own = is_own ? list_first(&replica->taken) : NULL;
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < turn->n_proposals; i++) {
        status = apply_encoded_proposal(replica, &turn->proposals[i],
                                        &(struct apply_context){.origin = rank, .own = own}, error);
        own = own != NULL ? list_next(&own->entry) : NULL;
    }
    return status;
}

static muster_status apply_turns(struct replica *replica, const uint8_t *bytes,
                                 const size_t *offsets, int32_t count, muster_error *error)
{
    struct arena arena = ARENA_INIT(MESSAGE_ARENA_INIT.budget_bytes + 2 * offsets[count]);
    const Muster__V1__Turn *turns[LIMIT_SERVERS];
    muster_status status = MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < count; rank++) {
        ProtobufCMessage *message = NULL;
        status = message_decode(&muster__v1__turn__descriptor, bytes + offsets[rank],
                                offsets[rank + 1] - offsets[rank], &arena, &message, error);
        turns[rank] = (const Muster__V1__Turn *)message;
        if (status == MUSTER_OK && rank == 0) {
            replica->now_ms = turns[0]->now_ms;
            replica->calendar_ms = turns[0]->calendar_ms;
        }
    }
    /* Rotate the starting server with each attempt, so that server 0's clients do not take every
     * place. */
    const uint64_t first = replica->rounds.current.attempt;
    for (int32_t i = 0; status == MUSTER_OK && i < count; i++) {
        const int32_t rank = (int32_t)((first + (uint64_t)i) % (uint64_t)count);
        status = apply_turn(replica, rank, turns[rank], error);
    }
    arena_fini(&arena);
    return status;
}

static muster_status exchange_and_apply_turns(struct replica *replica, muster_error *error)
{
    struct buffer own = {0};
    muster_gathered *all = NULL;
    muster_status status = write_turn(replica, &own) ? MUSTER_OK : error_no_memory(error);
    if (status == MUSTER_OK && replica->world == NULL)
        status =
            apply_turns(replica, buffer_data(&own), (size_t[]){0, buffer_size(&own)}, 1, error);
    else if (status == MUSTER_OK)
        status = muster_allgather_bytes(replica->world, buffer_data(&own), buffer_size(&own), &all,
                                        error);
    const int64_t received_ms = clock_now_ms();
    if (status == MUSTER_OK && all != NULL)
        status =
            apply_turns(replica, all->data, all->offsets, muster_comm_size(replica->world), error);
    replica->skew_ms = muster_comm_rank(replica->world) > 0 ? received_ms - replica->now_ms : 0;
    muster_gathered_free(all);
    buffer_fini(&own);
    return status;
}

/* Reads the time again after aggregating, so that the time spent counts towards the iteration's
 * duration, and not against the review's window. */
static muster_status agree_on_time(struct replica *replica, muster_error *error)
{
    int64_t now_ms = clock_now_ms();
    const muster_status status =
        replica->world != NULL ? muster_broadcast(replica->world, &now_ms, 1, MUSTER_I64, 0, error)
                               : MUSTER_OK;
    replica->calendar_ms += now_ms - replica->now_ms;
    replica->now_ms = now_ms;
    return status;
}

static muster_status combine(struct replica *replica, muster_error *error)
{
    const struct terms *terms = &replica->state.plan.terms;
    if (terms->text[0] == '\0')
        return aggregate_combine(&replica->aggregate,
                                 &federation_state_latest(&replica->state)->model->layout,
                                 replica->world, error);
    const struct delta_sum_inputs inputs = {.world = replica->world,
                                            .log = replica->options.log,
                                            .note_store = replica->note_store,
                                            .updates = replica->rounds.current.accepted};
    struct update_totals totals;
    const muster_status status = delta_sum_close(&replica->delta_sum, &inputs, &totals, error);
    if (status != MUSTER_OK)
        return status;
    replica_charge_privacy(replica, terms->privacy.noise == NOISE_ON_AGGREGATE);
    rounds_unmasked(&replica->rounds, totals.samples, totals.metrics, totals.metric_count);
    return MUSTER_OK;
}

/* Computes the candidate model. A flaw in the clients' input is the same on every server, so it
 * fails only the attempt, and not the turn. */
static muster_status aggregate(struct replica *replica, muster_error *error)
{
    muster_error flaw;
    muster_status result = federation_state_verify_latest(&replica->state, &flaw);
    if (result == MUSTER_OK)
        result = combine(replica, &flaw);
    if (result == MUSTER_OK) {
        result = model_step_take(&replica->aggregate, &replica->state, &replica->options.state_dir,
                                 &replica->candidate, &flaw);
        if (result == MUSTER_INVALID_ARGUMENT)
            error_prepend(&flaw, "the result overflows");
    }
    if (result != MUSTER_OK &&
        (result != MUSTER_INVALID_ARGUMENT || flaw.reason != MUSTER_REASON_NONE))
        return error_copy(error, &flaw);
    const muster_status status = agree_on_time(replica, error);
    if (status == MUSTER_OK && result == MUSTER_OK)
        rounds_aggregated(&replica->rounds, replica->now_ms);
    else if (status == MUSTER_OK)
        rounds_abandon(&replica->rounds, replica->now_ms, flaw.message);
    return status;
}

static int64_t choose_deadline_ms(const struct replica *replica)
{
    const int64_t now_ms = clock_now_ms();
    const int64_t due_ms = rounds_deadline_ms(&replica->rounds);
    if (replica->world == NULL)
        return due_ms;
    if (muster_comm_size(replica->world) == 1)
        return MIN(due_ms, now_ms + IDLE_PAUSE_MS);
    if (now_ms < replica->busy_ms + BUSY_FOR_MS)
        return now_ms + BUSY_PAUSE_MS;
    return now_ms + (replica->rounds.state == INSTANCE_RUNNING ? QUIET_PAUSE_MS : IDLE_PAUSE_MS);
}

muster_status replica_take_turn(struct replica *replica, int64_t *now_ms, muster_error *error)
{
    proposal_queue_take(replica->options.queue, choose_deadline_ms(replica), &replica->taken);
    const struct kept_model *latest = federation_state_latest(&replica->state);
    muster_status status = latest != NULL && atomic_exchange(&latest->model->is_suspect, false)
                               ? federation_state_verify_latest(&replica->state, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK)
        status = exchange_and_apply_turns(replica, error);
    *now_ms = replica->now_ms;
    if (status != MUSTER_OK || replica->is_waiting)
        return status;
    rounds_tick(&replica->rounds, replica->now_ms);
    if (replica->rounds.phase == PHASE_AGGREGATE)
        status = aggregate(replica, error);
    *now_ms = replica->now_ms;
    return status == MUSTER_OK ? replica_publish(replica, error) : status;
}
