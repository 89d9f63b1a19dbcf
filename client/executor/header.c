#include "client/executor/header.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "client/algorithms/selection.h"
#include "common/base/text.h"
#include "common/tensor/dtype.h"

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

static const struct header *add_next(struct history *history, const struct header *call)
{
    const uint32_t earlier = history->hash;
    history->sequence++;
    const uint32_t kinds = (uint32_t)call->operation << 24 | (uint32_t)call->dtype << 16 |
                           (uint32_t)call->reduction << 8 | call->method;
    history->hash =
        (uint32_t)mix(mix(history->hash + 1ULL + (call->element_bytes << 32), call->count),
                      (uint64_t)kinds << 32 | (uint32_t)call->root);

    struct history_entry *history_entry = &history->entries[history->sequence % HISTORY_CALLS];
    uint64_t words[COUNT_OF(history_entry->words)];
    memcpy(words, call, sizeof words);
    words[0] = (uint64_t)earlier << 32 | (uint32_t)history->sequence;
    atomic_store_explicit(&history_entry->sequence, 0, memory_order_relaxed);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        atomic_store_explicit(&history_entry->words[i], words[i], memory_order_release);
    atomic_store_explicit(&history_entry->sequence, history->sequence, memory_order_release);
    atomic_store_explicit(&history->last_made, history->sequence, memory_order_release);
    history->latest = *call;
    memcpy(&history->latest, words, sizeof words[0]);
    return &history->latest;
}

bool history_recall(const struct history *history, uint64_t sequence, struct header *out)
{
    const struct history_entry *history_entry = &history->entries[sequence % HISTORY_CALLS];
    uint64_t words[COUNT_OF(history_entry->words)];
    const bool was_there = history_entry->sequence == sequence;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = history_entry->words[i];
    *out = (struct header){0};
    memcpy(out, words, sizeof words);
    return sequence != 0 && was_there && history_entry->sequence == sequence;
}

const struct header *history_add(struct history *history, uint64_t sequence,
                                 const struct header *call)
{
    while (history->sequence + 1 < sequence)
        add_next(history, &(struct header){0});
    return add_next(history, call);
}

void header_describe_list(struct header *header, const size_t *starts, uint32_t size)
{
    uint64_t digest = 1;
    for (uint32_t rank = 1; rank <= size; rank++)
        digest = mix(digest + 1, starts[rank]);
    header->count = starts[size];
    header->root = (int32_t)(uint32_t)digest;
}

uint8_t header_dtype(int32_t dtype)
{
    return dtype == MUSTER_LONG_DOUBLE && LDBL_MANT_DIG != 64 ? HEADER_QUAD : (uint8_t)dtype;
}

const char *header_operation_name(int32_t operation)
{
    return operation == HEADER_COMMIT ? "commit" : operation_name(operation);
}

struct arguments header_arguments(const struct header *header)
{
    struct arguments arguments = {.count = header->count};
    const char *operation = header_operation_name(header->operation);
    TEXT_COPY(arguments.operation, operation[0] != '\0' ? operation : "with a bad argument");
    TEXT_COPY(arguments.dtype,
              header->dtype == HEADER_QUAD ? "long double (binary128)" : dtype_name(header->dtype));
    TEXT_COPY(arguments.reduction, reduction_name(header->reduction));
    if (header->dtype == MUSTER_CUSTOM) {
        text_append(arguments.dtype, sizeof arguments.dtype, " of %" PRIu64 " bytes",
                    header->element_bytes);
        text_append(arguments.reduction, sizeof arguments.reduction, "its own op %u",
                    header->reduction);
    }
    text_append(arguments.algorithm, sizeof arguments.algorithm, "%s%s",
                header->method & HEADER_REPRODUCIBLE ? "reproducible " : "",
                method_name(header->method % HEADER_REPRODUCIBLE));
    if (header->operation == MUSTER_ALLGATHERV || header->operation == MUSTER_REDUCE_SCATTERV)
        text_append(arguments.layout, sizeof arguments.layout, "a list with digest %08x",
                    (uint32_t)header->root);
    else
        arguments.root = header->root;
    return arguments;
}

static muster_status explain_length(uint64_t sequence, int32_t our_rank, size_t expected_bytes,
                                    const struct header *theirs, int32_t their_rank,
                                    muster_error *error)
{
    const size_t unit =
        MAX(dtype_size(theirs->dtype == HEADER_QUAD ? MUSTER_LONG_DOUBLE : theirs->dtype), 1);
    return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, their_rank,
                       "ranks disagree on counts in call #%" PRIu64 ": rank %d sent %" PRIu64
                       " elements where rank %d expected %zu",
                       sequence, their_rank, theirs->length / unit, our_rank,
                       expected_bytes / unit);
}

muster_status history_explain(const struct history *history, int32_t our_rank,
                              size_t expected_bytes, const struct header *theirs,
                              int32_t their_rank, muster_error *error)
{
    /* A message left over from an earlier call shows how the two differed then. */
    const int32_t behind = (int32_t)((uint32_t)history->sequence - theirs->sequence);
    const uint64_t their_sequence = history->sequence - (uint64_t)(int64_t)behind;
    const struct arguments their_arguments = header_arguments(theirs);
    struct header ours;
    if (history_recall(history, their_sequence, &ours)) {
        const struct arguments our_arguments = header_arguments(&ours);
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
    if (ours.history != theirs->history)
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, their_rank,
                           "ranks %d and %d disagreed on a call before #%" PRIu64,
                           MIN(our_rank, their_rank), MAX(our_rank, their_rank), history->sequence);
    return explain_length(history->sequence, our_rank, expected_bytes, theirs, their_rank, error);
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
