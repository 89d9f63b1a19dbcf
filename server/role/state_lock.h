/* Opening a server's state directory, and locking other servers out of it. */
#pragma once

#include "server/federation/core/state_dir.h"

struct state_lock {
    struct state_dir state_dir;
    int lock; /* The locked file's descriptor, or -1. */
};

/* Makes the directory `state`, and locks it. If `state` is NULL, files go to TMPDIR and are not
 * durable. Call state_lock_fini even if this fails. */
muster_status state_lock_init(struct state_lock *state_lock, const char *state,
                              muster_error *error);
void state_lock_fini(struct state_lock *state_lock);
