/* A collective whose arguments have been checked, in the form that the runner takes.
 * client/comm/call.c makes one from the program's arguments. */
#pragma once

#include <muster/collectives.h>

#include "client/executor/transfer.h"

struct call {
    muster_operation operation;
    struct header header; /* Not yet numbered. */
    struct collective collective;
    divider *divide;  /* For an average. */
    converter *widen; /* These three are set if the elements are reduced in a wider type. */
    converter *narrow;
    size_t wide_bytes;
    bool has_blocks; /* The input has one for each rank. */
    size_t output_count;
    int64_t timeout_ms;
};
