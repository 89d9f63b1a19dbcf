/* Where a server keeps its files. */
#pragma once

#include "server/federation/core/state_dir.h"

struct state_lock {
    struct state_dir state_dir;
    int lock; /* Or -1. */
};

/* Makes the state directory and keeps other servers out of it. Without one, files go to TMPDIR. */
muster_status state_lock_init(struct state_lock *state_lock, const char *state,
                              muster_error *error);
void state_lock_fini(struct state_lock *state_lock);
