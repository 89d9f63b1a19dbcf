#include "client/comm/header.h"

#include <inttypes.h>

#include "client/algorithms/selection.h"
#include "common/base/text.h"
#include "common/tensor/dtype.h"

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

const struct header *history_add(struct history *history, struct header call)
{
    call.sequence = (uint32_t)++history->sequence;
    call.history = history->hash;
    const uint32_t kinds = (uint32_t)call.operation << 24 | (uint32_t)call.dtype << 16 |
                           (uint32_t)call.reduction << 8 | call.method;
    history->hash = (uint32_t)mix(mix(history->hash + 1ULL, call.count),
                                  (uint64_t)kinds << 32 | (uint32_t)call.root);

    struct header *kept = &history->recent[call.sequence % HISTORY_CALLS];
    *kept = call;
    return kept;
}

struct arguments header_arguments(const struct header *header)
{
    struct arguments arguments = {.count = header->count, .root = header->root};
    const char *operation = operation_name(header->operation);
    TEXT_COPY(arguments.operation, operation[0] != '\0' ? operation : "with a bad argument");
    TEXT_COPY(arguments.dtype, dtype_name(header->dtype));
    TEXT_COPY(arguments.reduction, reduction_name(header->reduction));
    TEXT_COPY(arguments.algorithm, method_name(header->method));
    return arguments;
}

muster_status history_explain(const struct history *history, int32_t our_rank,
                              const struct header *theirs, int32_t their_rank, muster_error *error)
{
    /* A message left over from an earlier call shows how the two differed then. */
    const int32_t behind = (int32_t)((uint32_t)history->sequence - theirs->sequence);
    const uint64_t their_sequence = history->sequence - (uint64_t)(int64_t)behind;
    const struct arguments their_arguments = header_arguments(theirs);
    const struct header *ours = &history->recent[theirs->sequence % HISTORY_CALLS];
    if (ours->sequence == theirs->sequence) {
        const struct arguments our_arguments = header_arguments(ours);
        if (arguments_compare(their_sequence, &our_arguments, our_rank, &their_arguments,
                              their_rank, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
    }
    if (behind != 0)
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, their_rank,
                           "ranks disagree on the order of calls: rank %d is in call #%" PRIu64
                           ", and rank %d sent it %s #%" PRIu64,
                           our_rank, history->sequence, their_rank, their_arguments.operation,
                           their_sequence);
    if (ours->history != theirs->history)
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, their_rank,
                           "ranks %d and %d disagreed on a call before #%" PRIu64,
                           MIN(our_rank, their_rank), MAX(our_rank, their_rank), history->sequence);
    return error_blame(error, MUSTER_DATA_LOSS, MUSTER_REASON_LINK_FAILED, their_rank,
                       "rank %d sent rank %d a message of %" PRIu64 " bytes that call #%" PRIu64
                       " has no place for",
                       their_rank, our_rank, theirs->length, history->sequence);
}

struct notice notice_of_error(const muster_error *error)
{
    struct notice notice = {error->status, error->reason, error->rank};
    TEXT_COPY(notice.message, error->message);
    return notice;
}

muster_status error_of_notice(muster_error *error, const struct notice *notice)
{
    const muster_status status = notice->status != MUSTER_OK ? notice->status : MUSTER_ABORTED;
    return error_blame(error, status, notice->reason, MAX(notice->rank, -1), "%.*s",
                       (int)sizeof notice->message, notice->message);
}
