/* What starts every message on a link, even an empty one, so that ranks which disagree get an error
 * and never a wrong result. Both structs are wire formats, and little-endian. */
#pragma once

#include <assert.h>
#include <stdint.h>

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
    uint64_t length; /* Of the bytes that follow. */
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

static_assert(sizeof(struct header) == 32 && sizeof(struct notice) == 512, "no padding");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers and elements travel as they lie");

enum {
    HISTORY_CALLS = 16
};

/* A communicator's calls so far. A zeroed one has had none. */
struct history {
    uint64_t sequence;
    uint32_t hash;
    struct header recent[HISTORY_CALLS]; /* By sequence. */
};

/* Returns the header of the call with this number. Those that were skipped were refused. */
const struct header *history_add(struct history *history, uint64_t sequence, struct header call);

void header_describe_list(struct header *header, const size_t *starts, uint32_t size);

/* Says how a message from `their_rank` differs from the one of `expected_bytes` that the latest
 * call expected. */
muster_status history_explain(const struct history *history, int32_t our_rank,
                              size_t expected_bytes, const struct header *theirs,
                              int32_t their_rank, muster_error *error);

struct arguments header_arguments(const struct header *header);

struct notice notice_of_error(const muster_error *error);
muster_status error_of_notice(muster_error *error, const struct notice *notice);
