/* The parameter server: this server's shards, and the threads that serve them to workers.
 *
 * It serves from parameter_server_resume, which is in layout.h, until parameter_server_suspend.
 * While it is suspended it keeps its shards and its workers' connections, and tells the workers to
 * look for the servers again. One thread makes these calls, but any thread may write the
 * metrics. */
#pragma once

#include "common/base/error.h"
#include "server/ops/metrics_page.h"
#include "server/parameters/serve/options.h"

struct parameter_server;

/* Reads the checkpoints, and starts the checkpointer's thread. The server begins suspended. */
muster_status parameter_server_new(const struct parameter_server_options *options,
                                   struct parameter_server **out, muster_error *error);

/* Call parameter_server_leave first if the server has been resumed. Accepts NULL. */
void parameter_server_free(struct parameter_server *server);

/* Stops serving, and withdraws the waiting pushes. Call it before asking for the next world. */
void parameter_server_suspend(struct parameter_server *server);

/* Writes a last checkpoint, and closes the connections. Call it before the node finishes or is
 * freed. If it fails, the server holds steps that are on no disk. */
muster_status parameter_server_leave(struct parameter_server *server, muster_error *error);

void parameter_server_write_metrics(struct parameter_server *server, struct metrics_page *page);
