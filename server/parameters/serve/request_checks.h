/* Checking a request against the server's layout and shards. Workers check all of this too, but the
 * server does not rely on that. The caller holds the server's mutex. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/connection_state.h"

/* Returns MUSTER_UNAVAILABLE if the request was made for another layout, or came before the
 * connection's hello. */
muster_status request_check_layout(const struct worker_connection *connection, muster_error *error);

/* Checks the request's items and payload, and fills in the targets of the connection's push. */
muster_status request_find_targets(struct worker_connection *connection, muster_error *error);

/* Calls request_find_targets, and then push_prepare. */
muster_status request_prepare_push(struct worker_connection *connection, muster_error *error);
