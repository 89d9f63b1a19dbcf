/* A collective whose arguments have been checked, in the form that the runner takes.
 * client/comm/call.c makes one from the program's arguments. */
#pragma once

#include <muster/collectives.h>

#include "client/executor/transfer.h"

struct call {
    muster_operation operation;
    struct header header; /* The header has no sequence or history yet. */
    struct collective collective;
    divider *divide; /* This is set only for an average. */
    /* `widen`, `narrow` and `wide_bytes` are set if the elements are reduced in a wider type than
     * their own. */
    converter *widen;
    converter *narrow;
    size_t wide_bytes;
    bool has_blocks; /* The input has a block for each rank. */
    /* How many reduced elements this rank gets. */
    size_t output_count;
    int64_t timeout_ms;
};
