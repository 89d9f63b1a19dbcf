/* What starts every message on a link, even an empty one, so that ranks which disagree get an error
 * and never a wrong result. Both structs are wire formats, and little-endian. */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/limits.h"
#include "common/tensor/arguments.h"

struct header {
    uint32_t sequence; /* The low bits of the call's number. */
    uint32_t history;  /* A hash of the communicator's earlier calls. */
    uint64_t count;
    int32_t root; /* For a call with a list of counts, whose sum is `count`, a digest of that. */
    uint8_t operation;
    uint8_t dtype;
    uint8_t reduction;
    uint8_t method;
    uint64_t element_bytes; /* For a caller's own reduction or an average of integers; else 0. */
    uint64_t length;        /* Of the bytes that follow. */
};

/* In place of an operation. A commit is an allreduce; a message's tag is in place of the root. */
enum {
    HEADER_COMMIT = 252,
    HEADER_TAGGED = 253
};

/* In place of an operation: the last message on a link, which holds a notice. */
enum {
    HEADER_GOODBYE = 254,
    HEADER_FAILURE = 255
};

/* In place of MUSTER_LONG_DOUBLE where that is IEEE binary128; and a flag beside the method. */
enum {
    HEADER_QUAD = 127,
    HEADER_REPRODUCIBLE = 128
};

struct notice {
    int32_t status;
    int32_t reason;
    int32_t rank;
    char message[500];
};

static_assert(sizeof(struct header) == 40 && sizeof(struct notice) == 512, "no padding");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers and elements travel as they lie");

enum {
    HISTORY_CALLS = LIMIT_RECALLED_CALLS
};

/* A header up to its length, where another thread may read it. */
struct history_entry {
    _Atomic uint64_t sequence; /* 0 while it is being written. */
    _Atomic uint64_t words[4];
};

/* A communicator's calls so far. A zeroed one has had none. */
struct history {
    uint64_t sequence;
    uint32_t hash;
    struct header latest;
    struct history_entry entries[HISTORY_CALLS]; /* By sequence. */
    _Atomic uint64_t last_made;
};

/* Returns the header of the call with this number. Those that were skipped were refused. */
const struct header *history_add(struct history *history, uint64_t sequence,
                                 const struct header *call);

/* From any thread. False if that call has not been made, or is too long ago. */
bool history_recall(const struct history *history, uint64_t sequence, struct header *out);

void header_describe_list(struct header *header, const size_t *starts, uint32_t size);

/* Says how a message from `their_rank` differs from the one of `expected_bytes` that the latest
 * call expected. */
muster_status history_explain(const struct history *history, int32_t our_rank,
                              size_t expected_bytes, const struct header *theirs,
                              int32_t their_rank, muster_error *error);

/* How a type is written in a header. */
uint8_t header_dtype(int32_t dtype);

const char *header_operation_name(int32_t operation);
struct arguments header_arguments(const struct header *header);

struct notice notice_of_error(const muster_error *error);
muster_status error_of_notice(muster_error *error, const struct notice *notice);
