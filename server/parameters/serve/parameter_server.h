/* The parameter server: this server's shards, and the threads that serve them to workers.
 *
 * It serves from convening to adjourning. In between it holds its shards and its workers' links,
 * and tells the workers to look for the servers again. One thread makes these calls, but any may
 * write the metrics. */
#pragma once

#include "common/base/error.h"
#include "server/ops/metrics_page.h"
#include "server/parameters/serve/options.h"

struct parameter_server;

/* Reads the checkpoints. */
muster_status parameter_server_new(const struct parameter_server_options *options,
                                   struct parameter_server **out, muster_error *error);

/* It must have left its node. Accepts NULL. */
void parameter_server_free(struct parameter_server *server);

/* Call it before asking for the next world. */
void parameter_server_suspend(struct parameter_server *server);

/* Before the node finishes or is freed: closes the links, and writes a last checkpoint. If this
 * fails, steps that the server holds are on no disk. */
muster_status parameter_server_leave(struct parameter_server *server, muster_error *error);

void parameter_server_write_metrics(struct parameter_server *server, struct metrics_page *page);
