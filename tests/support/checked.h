/* Collectives on made-up data, with every element of the result checked. A wrong one gives
 * MUSTER_DATA_LOSS. The expected values are worked out here, without the library's kernels. */
#pragma once

#include "tests/support/expectation.h"

struct checked_call {
    muster_operation operation;
    size_t count;
    muster_dtype dtype;
    muster_op op;
    int32_t root;
    bool is_in_place;
};

muster_status checked_run(muster_comm *comm, const struct checked_call *call, muster_error *error);

/* A checked collective that runs as a request. checked_wait frees what checked_start made. */
struct checked;
muster_status checked_start(muster_comm *comm, const struct checked_call *call,
                            struct checked **out, muster_error *error);
bool checked_test(const struct checked *checked);
muster_status checked_wait(struct checked *checked, muster_error *error);

/* Runs every collective at awkward counts up to `most`, and with every type and reduction. Adds the
 * number of calls to *calls. */
muster_status checked_sweep(muster_comm *comm, size_t most, long *calls, muster_error *error);
