/* What a worker does when it finishes.
 *
 * A server stores its steps when the last worker says goodbye. A server that died before that may
 * have lost some. No call is left through which to report this, so the last worker fails the job.
 *
 * A server that cannot store its steps at a goodbye leaves a key. If the key is still there when
 * the last worker finishes, that worker fails the job, because the server may have died since.
 *
 * In asynchronous mode, the remaining workers may never have seen this worker's steps. So it leaves
 * a key that names those steps, and a server that lacks them tells the remaining workers. */
#pragma once

#include <muster/parameters.h>

/* Tells the job and the servers that this worker has gone. */
void departure_announce(muster_parameters *parameters);

/* The callback for a node that finishes while its handle is open. `context` is the handle. */
void departure_finish_with_handle(void *context);

/* The callback for a node that finishes after its handle was freed. `context` is the node. */
void departure_finish_without_handle(void *context);
