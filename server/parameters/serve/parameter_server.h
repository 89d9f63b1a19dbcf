/* The parameter server: this server's shards, and the threads that serve them to workers.
 *
 * It serves from convening to adjourning. In between it holds its shards and its workers' links,
 * and tells the workers to look for the servers again. One thread makes these calls, but any may
 * write the metrics. */
#pragma once

#include <muster/comm.h>

#include "common/base/log.h"
#include "server/ops/metrics_page.h"

struct parameter_server;

struct parameter_server_options {
    struct log *log;
    const char *state; /* The directory, or NULL to keep nothing. */
    int64_t checkpoint_interval_ms;
    int64_t memory_bytes;
};

/* Reads the checkpoints. */
muster_status parameter_server_new(const struct parameter_server_options *options,
                                   struct parameter_server **out, muster_error *error);

/* It must have left its node. Accepts NULL. */
void parameter_server_free(struct parameter_server *server);

/* A collective, which brings the best copy of each shard to the server that it now belongs to, and
 * begins to serve. MUSTER_ALREADY_EXISTS: this server's shards are of another model.
 *
 * All get *is_postponed if the world has grown, but a server could not store its new shards. The
 * servers from before the scale-out then serve alone; convene again later. */
muster_status parameter_server_resume(struct parameter_server *server, muster_node *node,
                                      muster_comm *world, bool *is_postponed, muster_error *error);

/* A collective for a world that is about to be resized. It adjourns, and the servers that are to
 * go pass on their shards. All get *is_postponed if one could not store those: then convene in the
 * same world, and try again later. */
muster_status parameter_server_hand_over(struct parameter_server *server, muster_comm *world,
                                         bool *is_postponed, muster_error *error);

/* For a server that the job has removed: fails if no other has taken over its shards. */
muster_status parameter_server_check_handed_over(struct parameter_server *server,
                                                 muster_error *error);

/* Call it before asking for the next world. */
void parameter_server_suspend(struct parameter_server *server);

/* Before the node finishes or is freed: closes the links, and writes a last checkpoint. If this
 * fails, steps that the server holds are on no disk. */
muster_status parameter_server_leave(struct parameter_server *server, muster_error *error);

void parameter_server_write_metrics(struct parameter_server *server, struct metrics_page *page);
