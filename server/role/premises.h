/* Where a server keeps its files. */
#pragma once

#include "server/federation/core/model.h"

struct premises {
    struct workshop workshop;
    int lock; /* Or -1. */
};

/* Makes the state directory and keeps other servers out of it. Without one, files go to TMPDIR. */
muster_status premises_init(struct premises *premises, const char *state, muster_error *error);
void premises_fini(struct premises *premises);
