/* One server's copy of the federation's replicated state. A replica starts in safe mode, in which
 * it answers every proposal with a request to try again. resume.h takes it out of safe mode, turn.h
 * runs it, and replica_suspend puts it back. One thread makes all of these calls. */
#pragma once

#include "common/base/error.h"
#include "server/federation/core/replica_options.h"

struct replica;

/* Reads the stored state and the plan. *out is NULL after a failure. */
muster_status replica_new(const struct replica_options *options, struct replica **out,
                          muster_error *error);

/* Accepts NULL. */
void replica_free(struct replica *replica);

/* Lets no further attempt begin. Returns true if none is under way. */
bool replica_hold(struct replica *replica);

/* Call this each time before the server joins the job, since worlds may have formed without it. */
void replica_note_joining(struct replica *replica);

/* Enters safe mode, goes back to the stored state, and stops using the world. An attempt that is
 * under way has failed. */
void replica_suspend(struct replica *replica, const char *reason);
