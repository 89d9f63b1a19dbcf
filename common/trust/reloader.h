/* Reads credentials again when their files change. It has a thread of its own, so that a network
 * file system that stalls cannot hold up a loop that carries heartbeats. */
#pragma once

#include "common/net/loop.h"
#include "common/trust/credentials.h"

struct reloader;

/* Runs on the loop, with fresh credentials to hold, or with NULL and why they are broken. Broken
 * ones are tried again from time to time, but the same reason is not given twice in a row. If a
 * daemon's broken set revokes more, the daemon gets its old credentials with the new lists, and
 * then the reason. */
typedef void reloader_done(void *context, struct credentials *fresh, const muster_error *error);

muster_status reloader_new(struct event_base *loop, struct credentials *current,
                           reloader_done *done, void *context, struct reloader **out,
                           muster_error *error);

/* Reads them now, even if nothing seems to have changed, and reports whatever comes of it. */
void reloader_hurry(struct reloader *reloader);

/* Never waits for the file system. Accepts NULL. */
void reloader_free(struct reloader *reloader);
