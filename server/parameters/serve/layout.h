/* Deciding which server serves which shards: after the servers' world has formed, and before it is
 * resized. Each such division is a layout, and has a random number that every request must carry.
 * Only the thread that owns the server calls these. */
#pragma once

#include <muster/comm.h>
#include <muster/node.h>
#include <stdbool.h>

#include "common/base/error.h"

struct parameter_server;

/* A collective that brings the best copy of each shard to the server that it now belongs to, and
 * begins to serve. MUSTER_ALREADY_EXISTS means that this server's shards are of another model.
 *
 * *is_postponed is set on all servers if the world has grown, but a server could not store its new
 * shards. The servers from before the scale-out then serve alone; call this again later. */
muster_status parameter_server_resume(struct parameter_server *server, muster_node *node,
                                      muster_comm *world, bool *is_postponed, muster_error *error);

/* A collective for a world that is about to be resized. It suspends the server, and the departing
 * servers pass on their shards. *is_postponed is set on all servers if one could not store those.
 * In that case, resume in the same world, and try again later. */
muster_status parameter_server_hand_over(struct parameter_server *server, muster_comm *world,
                                         bool *is_postponed, muster_error *error);

/* For a server that the job has removed. Fails if no other server has taken over its shards. */
muster_status parameter_server_check_handed_over(struct parameter_server *server,
                                                 muster_error *error);
