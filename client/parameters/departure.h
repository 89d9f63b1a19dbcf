/* What a worker does when it finishes.
 *
 * A server stores its steps when the last worker says goodbye. A server that died before that may
 * have lost some. No call is left through which to report this, so the last worker fails the job.
 *
 * In asynchronous mode, the remaining workers may never have seen this worker's steps. So it leaves
 * a key that names those steps, and a server that lacks them tells the remaining workers. */
#pragma once

/* Tells the job and the servers that this worker has gone. `context` is the handle. */
void departure_announce(void *context);
