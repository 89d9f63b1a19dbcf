/* The framing of messages on a link, and the history by which ranks notice that they disagree.
 *
 * Every message starts with a header, even one without data. The header describes the whole call,
 * and holds a hash of all earlier calls on the communicator. A receiver compares it with its own,
 * so ranks that disagree get an error and never a wrong result, at no cost in round trips. The last
 * message on a link may be a notice instead, which says why the link closes.
 *
 * The header and the notice are wire formats, and little-endian. */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/tensor/arguments.h"

struct header {
    uint32_t sequence; /* The low bits of the call's number. */
    uint32_t history;  /* A hash of the communicator's earlier calls. */
    uint64_t count;
    /* The root. For a call with a list of counts, this is a digest of the list, and `count` is its
     * sum. */
    int32_t root;
    uint8_t operation;
    uint8_t dtype;
    uint8_t reduction;
    uint8_t method;
    /* This is 0 except for the program's own reduction, or an average of integers. */
    uint64_t element_bytes;
    uint64_t length; /* How many bytes follow the header. */
};

/* Further values of `operation`. A commit is an allreduce under another name. A tagged message has
 * its tag in `root`. */
enum {
    HEADER_COMMIT = 252,
    HEADER_TAGGED = 253
};

/* The values of `operation` for the last message on a link, which holds a notice. */
enum {
    HEADER_GOODBYE = 254,
    HEADER_FAILURE = 255
};

/* HEADER_QUAD replaces MUSTER_LONG_DOUBLE where that is IEEE binary128. HEADER_REPRODUCIBLE is a
 * flag that is added to `method`. */
enum {
    HEADER_QUAD = 127,
    HEADER_REPRODUCIBLE = 128
};

/* The wire form of a muster_error. */
struct notice {
    int32_t status;
    int32_t reason;
    int32_t rank;
    char message[500];
};

static_assert(sizeof(struct header) == 40 && sizeof(struct notice) == 512, "no padding");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "headers and elements travel as they lie");

enum {
    HEADER_BYTES = sizeof(struct header),
    HISTORY_CALLS = LIMIT_RECALLED_CALLS
};

/* Whether the header that has arrived is that of our call, and has this length. It need not be
 * aligned. */
static inline bool header_is_expected(const struct header *ours, uint64_t length,
                                      const void *arrived)
{
    const size_t length_at = offsetof(struct header, length);
    return memcmp(arrived, ours, length_at) == 0 &&
           memcmp((const uint8_t *)arrived + length_at, &length, sizeof length) == 0;
}

/* A past call's header, without its length. The control thread may read it while it is overwritten,
 * and checks `sequence` before and after. */
struct history_entry {
    _Atomic uint64_t sequence; /* This is 0 while the entry is being written. */
    _Atomic uint64_t words[4];
};

/* A communicator's calls so far. A zeroed history has had none. */
struct history {
    uint64_t sequence;
    uint32_t hash;
    struct header latest;
    struct history_entry entries[HISTORY_CALLS]; /* A ring, indexed by sequence. */
    _Atomic uint64_t last_made;
};

/* Records a call, and returns its complete header, which is valid until the next call. Any numbers
 * that were skipped are recorded as refused calls. */
const struct header *history_add(struct history *history, uint64_t sequence,
                                 const struct header *call);

/* Gives the header of a past call. Returns false if the call has not been made, or is too long ago.
 * Any thread may call it. */
bool history_recall(const struct history *history, uint64_t sequence, struct header *out);

/* Sets the header's count and root from a list of counts, which is given as size + 1 block
 * starts. */
void header_describe_list(struct header *header, const size_t *starts, uint32_t size);

/* Sets `error` to say how a message from `their_rank` differs from the one of `expected_bytes` that
 * the latest call expected. */
muster_status history_explain(const struct history *history, int32_t our_rank,
                              size_t expected_bytes, const struct header *theirs,
                              int32_t their_rank, muster_error *error);

/* Gives the value that stands for a type in a header. */
uint8_t header_dtype(int32_t dtype);

/* Gives an operation's name, or "" if it has none. */
const char *header_operation_name(int32_t operation);

/* Spells out a header's arguments, for errors and for the scheduler. */
struct arguments header_arguments(const struct header *header);

struct notice notice_of_error(const muster_error *error);

/* Turns a peer's notice into an error, whose status is never MUSTER_OK. */
muster_status error_of_notice(muster_error *error, const struct notice *notice);
