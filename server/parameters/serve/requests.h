/* The requests that change no weight: hello and read. The caller holds the server's mutex. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/connection_state.h"

/* Binds the connection to its worker, and aborts that worker's earlier connection. */
muster_status requests_hello(struct worker_connection *connection, muster_error *error);

/* Copies the requested weights into the reply's payload. */
muster_status requests_read(struct worker_connection *connection, muster_error *error);
