/* The server's side of making a tensor or a table. client/parameters/declare.c explains the
 * protocol. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/connection_state.h"

/* Tells the worker whether this server needs the tensor's values. The caller holds the server's
 * mutex. */
muster_status declarations_probe(struct worker_connection *connection, muster_error *error);

/* Reserves the name for this connection, or replies that the claim is pending. The caller holds the
 * server's mutex, which is released while another worker's claim is awaited. */
muster_status declarations_claim(struct worker_connection *connection, muster_error *error);

/* Makes the tensor's slices, stores them, and adds them to the shards. The caller holds no lock. */
muster_status declarations_fill(struct worker_connection *connection, muster_error *error);
