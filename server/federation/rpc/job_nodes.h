/* Asks the scheduler which certificates the nodes of this server's job have, without blocking the
 * event loop. The last answer is kept, so that a hybrid job goes on while the scheduler is away. */
#pragma once

#include "common/rpc/channel.h"

struct job_nodes;

/* Makes the object, which keeps a reference to the scheduler's credentials but does not connect
 * yet. `done` is called after each look-up, with its failure or NULL. Returns NULL if memory ran
 * out. */
struct job_nodes *job_nodes_new(struct event_base *loop,
                                const struct rpc_channel_options *scheduler, const char *job,
                                void (*done)(void *context, const muster_error *error),
                                void *context);
void job_nodes_free(struct job_nodes *nodes);

/* Begins a look-up. Returns false if one is already under way. */
bool job_nodes_refresh(struct job_nodes *nodes);

/* Whether a node with that identity held a rank at the last look-up that succeeded. */
bool job_nodes_include(const struct job_nodes *nodes, const struct identity *identity);
