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
    int32_t *source; /* Set for a receive from any rank, whose peer is then the size. */
    size_t *count;   /* Set for a receive that takes a shorter message too, and gets its count. */
    uint64_t number; /* Rises with each that is started. */
    int64_t timeout_ms;
    /* These describe a wait for it, under the requests' mutex. */
    struct stopwatch waited;      /* Since the wait began, or last saw progress. */
    uint64_t last_prior_number;   /* Of the last message that was started before the wait. */
    size_t most_unexpected_bytes; /* That have been set aside during the wait. */
    /* Its place among the sends or receives that wait to be matched. */
    struct list_entry entry;
};
