/* Reads credentials again when their files change. It has a thread of its own, so that a network
 * file system that stalls cannot hold up a loop that carries heartbeats. */
#pragma once

#include "common/net/loop.h"
#include "common/trust/credentials.h"

struct reloader;

/* Runs on the loop, with fresh credentials that it may hold, or with NULL and the reason that they
 * are broken. Broken files are retried from time to time, but the same reason is not given twice in
 * a row. If a daemon's broken files revoke more certificates, the daemon first gets its old
 * credentials with the new lists, and then the reason. */
typedef void reloader_done(void *context, struct credentials *fresh, const muster_error *error);

muster_status reloader_new(struct event_base *loop, struct credentials *current,
                           reloader_done *done, void *context, struct reloader **out,
                           muster_error *error);

/* Reads the files now, even if nothing seems to have changed, and reports the result. */
void reloader_reload_now(struct reloader *reloader);

/* Frees the reloader without waiting for the file system. Accepts NULL. */
void reloader_free(struct reloader *reloader);
