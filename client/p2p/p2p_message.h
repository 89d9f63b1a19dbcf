/* One tagged send or receive that the program has started. */
#pragma once

#include "client/executor/header.h"
#include "common/base/list.h"
#include "common/base/stopwatch.h"

struct p2p_message {
    bool is_send;
    uint32_t peer;
    struct header header;
    uint8_t *data;
    /* For a receive from any rank, where the sender's rank goes; `peer` is then the communicator's
     * size. Otherwise NULL. */
    int32_t *source;
    /* For a receive that also accepts a shorter message, where the count goes. Otherwise NULL. */
    size_t *count;
    /* The communicator's messages are numbered in the order in which they were started. */
    uint64_t number;
    int64_t timeout_ms;
    /* The next three fields time a wait for this message, under the request pool's mutex. */
    struct stopwatch waited; /* The time since the wait began, or last saw progress. */
    /* The number of the last message that was started before the wait. */
    uint64_t last_prior_number;
    /* The most bytes of unexpected messages that have been stored at once during the wait. */
    size_t most_unexpected_bytes;
    /* Its place among the sends or receives that wait to be matched. */
    struct list_entry entry;
};
