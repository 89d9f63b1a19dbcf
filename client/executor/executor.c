#include "client/executor/executor.h"

#include <muster/comm.h>
#include <string.h>

#include "client/algorithms/algorithm.h"
#include "client/executor/header.h"
#include "client/executor/reduce_chunk.h"
#include "client/executor/window.h"
#include "client/link/link.h"
#include "common/base/limits.h"

enum {
    COPY_CHUNK_BYTES = 64 * KIB,
    /* A transfer of this size would push its own start out of the cache. */
    UNCACHED_BYTES = 4 * MIB
};

void executor_start(struct executor *executor, struct call_position from)
{
    window_start(executor, from);
}

/* Gives how many of the `allowed` bytes at `ours` can move without overlapping what `earlier` still
 * needs of its buffer. */
static size_t bytes_before_conflict(const uint8_t *ours, size_t allowed, const uint8_t *its_buffer,
                                    const struct transfer *earlier)
{
    const uintptr_t at = (uintptr_t)ours;
    const uintptr_t start = (uintptr_t)its_buffer + earlier->done;
    const uintptr_t end = (uintptr_t)its_buffer + earlier->size;
    if (its_buffer == NULL || start == end || start >= at + allowed || end <= at)
        return allowed;
    return start > at ? start - at : 0;
}

static bool is_incoming(const struct transfer *transfer)
{
    return transfer->kind == MOVE_RECEIVE || transfer->kind == MOVE_REDUCE;
}

static bool must_follow(const struct transfer *transfer, const struct transfer *earlier)
{
    if (transfer->kind == MOVE_COPY || earlier->kind == MOVE_COPY)
        return false;
    if (is_incoming(transfer) == is_incoming(earlier))
        return transfer->peer == earlier->peer;
    /* An empty message has no bytes to depend on, yet it tells the peer that all earlier receives
     * are done, as in a barrier. */
    return transfer->kind == MOVE_SEND && transfer->size == 0;
}

/* Returns false if the transfer must wait for an earlier one. Otherwise *allowed is how many bytes
 * it may move. */
static bool may_advance(const struct executor *executor, const struct transfer *transfer,
                        size_t *allowed)
{
    *allowed = transfer->size - transfer->done;
    for (const struct transfer *earlier = executor->window; earlier < transfer; earlier++) {
        if (earlier->is_complete)
            continue;
        if (must_follow(transfer, earlier))
            return false;
        if (transfer->source != NULL)
            *allowed = bytes_before_conflict(transfer->source + transfer->done, *allowed,
                                             earlier->target, earlier);
        if (transfer->target != NULL) {
            *allowed = bytes_before_conflict(transfer->target + transfer->done, *allowed,
                                             earlier->target, earlier);
            *allowed = bytes_before_conflict(transfer->target + transfer->done, *allowed,
                                             earlier->source, earlier);
        }
    }
    return true;
}

/* Turns the count of bytes that a link returned into the executor's status. */
static enum step outcome(struct transfer *transfer, ssize_t moved)
{
    transfer->is_starved = moved == 0;
    return moved > 0 ? STEP_PROGRESS : moved == 0 ? STEP_BLOCKED : STEP_HANG_UP;
}

static enum step send_some(const struct executor *executor, struct transfer *transfer,
                           size_t allowed)
{
    struct link *link = transfer->link;
    const size_t head_size = HEADER_BYTES - transfer->header_done;
    enum step step = STEP_BLOCKED;
    if (allowed > 0 || (head_size > 0 && transfer->size == 0)) {
        struct header header = *executor->call.header;
        header.length = transfer->size;
        if (transfer->header_done == 0)
            link_begin_message(link, POLLOUT, transfer->size);
        const ssize_t taken =
            link->ops->send(link, (const uint8_t *)&header + transfer->header_done, head_size,
                            allowed > 0 ? transfer->source + transfer->done : NULL, allowed);
        step = outcome(transfer, taken);
        if (taken <= 0)
            return step;
        const size_t of_head = MIN((size_t)taken, head_size);
        transfer->header_done += (uint8_t)of_head;
        transfer->done += (size_t)taken - of_head;
    }
    if (transfer->header_done == 0)
        return step;

    /* The link is flushed even while the transfer waits for more to send, because the peer may need
     * these bytes before it can let us go on. */
    const int flushed = link->ops->flush(link);
    transfer->is_starved = flushed == 0;
    transfer->is_complete =
        flushed > 0 && transfer->header_done == HEADER_BYTES && transfer->done == transfer->size;
    return flushed < 0 ? STEP_HANG_UP : transfer->is_complete ? STEP_PROGRESS : step;
}

static bool is_notice(const struct header *header)
{
    return (header->operation == HEADER_GOODBYE || header->operation == HEADER_FAILURE) &&
           header->length == sizeof(struct notice);
}

static enum step receive_header(const struct executor *executor, struct transfer *transfer,
                                const uint8_t *peeked, size_t available)
{
    struct link *link = transfer->link;
    const size_t missing = HEADER_BYTES - transfer->header_done;
    const size_t size = MIN(available, missing);
    memcpy((uint8_t *)&transfer->header + transfer->header_done, peeked, size);
    link->ops->release(link, size);
    transfer->header_done += (uint8_t)size;
    if (size < missing)
        return STEP_PROGRESS;

    if (!header_is_expected(executor->call.header, transfer->size, &transfer->header))
        return is_notice(&transfer->header) ? STEP_NOTICE : STEP_MISMATCH;
    link_begin_message(link, POLLIN, transfer->size);
    return STEP_PROGRESS;
}

static bool is_first_reduction(const struct executor *executor, const struct transfer *transfer)
{
    const struct transfer *first = executor->window;
    while (first->kind != MOVE_REDUCE || first->is_complete)
        first++;
    return first == transfer;
}

/* Collects an element that the link has split, and reduces it. It is collected even before its
 * place in the target is free. Otherwise an element that is larger than the link could never pass
 * between two ranks that swap in place. */
static enum step gather_element(struct executor *executor, struct transfer *transfer,
                                size_t allowed)
{
    const struct collective *call = &executor->call;
    enum step step = STEP_BLOCKED;
    if (executor->carried < call->element_bytes) {
        /* Ask for all that is left. Asking for this element alone would have the link read only a
         * little, and split the next one too. */
        const uint8_t *peeked;
        struct link *link = transfer->link;
        const ssize_t got =
            link->ops->peek(link, transfer->size - transfer->done - executor->carried, &peeked);
        if (got > 0) {
            const size_t size = MIN((size_t)got, call->element_bytes - executor->carried);
            memcpy(call->operands + executor->carried, peeked, size);
            link->ops->release(link, size);
            executor->carried += size;
        }
        step = outcome(transfer, got);
    }
    if (executor->carried < call->element_bytes || allowed < call->element_bytes)
        return step;
    reduce_chunk(call, transfer, call->operands, 1);
    executor->carried = 0;
    return STEP_PROGRESS;
}

/* Reduces straight from the link's buffer, without a copy, except for an element that the link has
 * split. */
static enum step reduce_from_link(struct executor *executor, struct transfer *transfer,
                                  size_t allowed)
{
    const size_t unit = executor->call.element_bytes;
    struct link *link = transfer->link;
    assert(unit > 0);
    if (transfer->done == transfer->size)
        return STEP_BLOCKED;

    const uint8_t *peeked;
    const ssize_t available = link->ops->peek(link, transfer->size - transfer->done, &peeked);
    if (available <= 0)
        return outcome(transfer, available);
    const size_t count = MIN((size_t)available, allowed) / unit;
    if (count == 0)
        return is_first_reduction(executor, transfer) ? gather_element(executor, transfer, allowed)
                                                      : STEP_BLOCKED;
    reduce_chunk(&executor->call, transfer, peeked, count);
    link->ops->release(link, count * unit);
    return STEP_PROGRESS;
}

/* After completing a split element, this goes on with the bytes behind it, because one element is
 * not worth a send of its own. */
static enum step receive_and_reduce(struct executor *executor, struct transfer *transfer,
                                    size_t allowed)
{
    if (executor->carried == 0 || !is_first_reduction(executor, transfer))
        return reduce_from_link(executor, transfer, allowed);
    const size_t before = transfer->done;
    const enum step first = gather_element(executor, transfer, allowed);
    if (transfer->done == before)
        return first;
    const enum step rest =
        reduce_from_link(executor, transfer, allowed - (transfer->done - before));
    return rest == STEP_BLOCKED ? first : rest;
}

/* The fast path for a short message, which usually lies whole in the link's buffer. Returns false,
 * with nothing taken, if it does not, or if its header is not the expected one. */
static bool take_whole(const struct executor *executor, struct transfer *transfer,
                       const uint8_t *peeked, size_t available)
{
    if (available < HEADER_BYTES + transfer->size ||
        !header_is_expected(executor->call.header, transfer->size, peeked))
        return false;
    if (transfer->size > 0 && transfer->kind == MOVE_REDUCE)
        reduce_chunk(&executor->call, transfer, peeked + HEADER_BYTES,
                     transfer->size / executor->call.element_bytes);
    else if (transfer->size > 0)
        memcpy(transfer->target, peeked + HEADER_BYTES, transfer->size);
    transfer->link->ops->release(transfer->link, HEADER_BYTES + transfer->size);
    transfer->is_complete = true;
    return true;
}

/* Whether the transfer's target is too large for the cache, and is not about to be sent on. */
static bool should_bypass_cache(const struct executor *executor, const struct transfer *transfer)
{
    if (transfer->size < UNCACHED_BYTES || executor->copy_uncached == NULL)
        return false;
    for (const struct transfer *later = transfer + 1; later < executor->window + executor->count;
         later++) {
        if (bytes_before_conflict(transfer->target, transfer->size, later->source, later) <
            transfer->size)
            return false;
    }
    return true;
}

/* On sockets, the last copy is the kernel's or OpenSSL's. Only on shared memory is it ours. */
static ssize_t receive_data(const struct executor *executor, const struct transfer *transfer,
                            size_t allowed)
{
    struct link *link = transfer->link;
    uint8_t *target = transfer->target + transfer->done;
    if (link->carrier != MUSTER_CARRIER_SHARED_MEMORY || !should_bypass_cache(executor, transfer))
        return link->ops->receive(link, target, allowed);
    const uint8_t *peeked;
    const ssize_t available = link->ops->peek(link, allowed, &peeked);
    if (available <= 0)
        return available;
    const size_t size = MIN((size_t)available, allowed);
    executor->copy_uncached(target, peeked, size);
    link->ops->release(link, size);
    return (ssize_t)size;
}

static enum step receive_some(struct executor *executor, struct transfer *transfer, size_t allowed)
{
    enum step first = STEP_BLOCKED;
    if (transfer->header_done < HEADER_BYTES) {
        /* A striped message's data does not follow its header. */
        const bool is_striped = link_is_long_message(transfer->link, transfer->size);
        const uint8_t *peeked;
        const ssize_t available = transfer->link->ops->peek(
            transfer->link,
            HEADER_BYTES - transfer->header_done +
                (transfer->kind == MOVE_REDUCE && !is_striped ? transfer->size : 0),
            &peeked);
        if (available <= 0)
            return outcome(transfer, available);
        if (transfer->header_done == 0 && allowed == transfer->size && !is_striped &&
            take_whole(executor, transfer, peeked, (size_t)available))
            return STEP_PROGRESS;
        first = receive_header(executor, transfer, peeked, (size_t)available);
        if (first != STEP_PROGRESS || transfer->header_done < HEADER_BYTES)
            return first;
    }
    enum step step = STEP_BLOCKED;
    if (transfer->kind == MOVE_REDUCE) {
        step = receive_and_reduce(executor, transfer, allowed);
    } else if (allowed > 0) {
        const ssize_t got = receive_data(executor, transfer, allowed);
        transfer->done += (size_t)MAX(got, 0);
        step = outcome(transfer, got);
    }
    transfer->is_complete = transfer->done == transfer->size;
    return step == STEP_BLOCKED ? first : step;
}

static enum step copy_some(const struct executor *executor, struct transfer *transfer,
                           size_t allowed)
{
    const size_t size = MIN(allowed, COPY_CHUNK_BYTES);
    if (size == 0 || transfer->target == NULL || transfer->source == NULL)
        return STEP_BLOCKED;
    if (should_bypass_cache(executor, transfer))
        executor->copy_uncached(transfer->target + transfer->done,
                                transfer->source + transfer->done, size);
    else
        memcpy(transfer->target + transfer->done, transfer->source + transfer->done, size);
    transfer->done += size;
    transfer->is_complete = transfer->done == transfer->size;
    return STEP_PROGRESS;
}

static enum step advance(struct executor *executor, struct transfer *transfer)
{
    size_t allowed;
    transfer->is_starved = false;
    /* Asking for the link early lets the handshakes for later rounds run side by side. */
    if (transfer->link == NULL && transfer->kind != MOVE_COPY)
        transfer->link = executor->link_to(executor->context, transfer->peer);
    if (!may_advance(executor, transfer, &allowed))
        return STEP_BLOCKED;
    if (transfer->kind == MOVE_COPY)
        return copy_some(executor, transfer, allowed);
    if (transfer->link == NULL)
        return outcome(transfer, 0);
    return transfer->kind == MOVE_SEND ? send_some(executor, transfer, allowed)
                                       : receive_some(executor, transfer, allowed);
}

/* A notice is written in one piece, just before its link closes. If the rest of it is not here yet,
 * the link counts as having ended, and the scheduler gives the cause instead. */
static enum step read_notice(struct executor *executor, struct link *link)
{
    for (size_t done = 0; done < sizeof executor->notice;) {
        const ssize_t got = link->ops->receive(link, (uint8_t *)&executor->notice + done,
                                               sizeof executor->notice - done);
        if (got == 0)
            error_set(&link->error, MUSTER_UNAVAILABLE, "the connection was closed");
        if (got <= 0)
            return STEP_HANG_UP;
        done += (size_t)got;
    }
    return STEP_NOTICE;
}

static enum step fault(struct executor *executor, const struct transfer *transfer, enum step step)
{
    executor->fault_peer = transfer->peer;
    executor->fault_expected_bytes = transfer->size;
    executor->fault_link = transfer->link;
    executor->fault_header = transfer->header;
    return step == STEP_NOTICE ? read_notice(executor, transfer->link) : step;
}

static void drop_complete_transfers(struct executor *executor)
{
    size_t kept = 0;
    for (size_t i = 0; i < executor->count; i++) {
        if (!executor->window[i].is_complete && kept++ != i)
            executor->window[kept - 1] = executor->window[i];
    }
    executor->count = kept;
    window_fill(executor);
}

enum step executor_step(struct executor *executor)
{
    bool has_moved = false;
    bool has_work_left = false;
    for (size_t i = 0; i < executor->count; i++) {
        struct transfer *transfer = &executor->window[i];
        if (transfer->is_complete)
            continue;
        const enum step step = advance(executor, transfer);
        if (step > STEP_BLOCKED || transfer->has_reduce_failed)
            return fault(executor, transfer,
                         transfer->has_reduce_failed ? STEP_REDUCE_FAILED : step);
        has_moved |= step == STEP_PROGRESS;
        has_work_left |= !transfer->is_complete;
    }
    /* Complete transfers are dropped only while more remain to be planned, since nothing else needs
     * their room. */
    if (has_moved && !executor->has_planned_all) {
        drop_complete_transfers(executor);
        return executor->count == 0 ? STEP_DONE : STEP_PROGRESS;
    }
    return !has_work_left ? STEP_DONE : has_moved ? STEP_PROGRESS : STEP_BLOCKED;
}

size_t executor_list_awaited(const struct executor *executor,
                             struct awaited awaited[WINDOW_TRANSFERS])
{
    size_t count = 0;
    for (const struct transfer *transfer = executor->window;
         transfer < executor->window + executor->count; transfer++) {
        if (!transfer->is_starved)
            continue;
        size_t index = 0;
        while (index < count && awaited[index].peer != transfer->peer)
            index++;
        if (index == count)
            awaited[count++] = (struct awaited){transfer->link, transfer->peer, 0};
        awaited[index].events |= transfer->kind == MOVE_SEND ? POLLOUT : POLLIN;
    }
    return count;
}

bool executor_is_mid_message(const struct executor *executor, uint32_t peer)
{
    for (const struct transfer *transfer = executor->window;
         transfer < executor->window + executor->count; transfer++) {
        if (transfer->kind == MOVE_SEND && transfer->peer == peer && transfer->header_done > 0 &&
            !transfer->is_complete)
            return true;
    }
    return false;
}
