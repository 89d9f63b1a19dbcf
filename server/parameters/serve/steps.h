/* When a push is applied, and when its worker may go on. A push is named by its handle's session
 * and its step. Each shard keeps a receipt of the last push that it counted from each session, so a
 * push that is sent again is not applied twice.
 *
 * 1. Prepare. The worker sends PUSH to all servers at once. Each checks it, makes the rows that it
 *    needs, and makes sure that it cannot overflow. Preparing never waits, and changes no weight.
 * 2. Commit. If every server has prepared the push, the worker sends AWAIT, which commits it. If
 *    any has refused, the worker sends WITHDRAW to the others. With only one server, PUSH commits
 *    at once.
 * 3. Apply. In synchronous mode, a step closes when every expected worker is waiting, for that step
 *    or a later one, or when the step timeout has passed. The server then applies the mean of that
 *    step's pushes. In asynchronous mode, it applies each push when it is committed.
 * 4. Release. A synchronous worker goes on once every shard has its step. An asynchronous one goes
 *    on once no expected worker is more than `staleness` steps behind it. A reply is held for at
 *    most LIMIT_PARAMETER_HOLD_MS; then it says that the push is pending, and the worker sends
 *    AWAIT again.
 *
 * Each server decides all this by itself. Servers cannot block each other, because a worker commits
 * to all of them at once, and because a worker that waits for a later step does not hold up an
 * earlier one.
 *
 * The caller of each function holds the server's mutex. steps_push and steps_await release it while
 * they wait. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/connection_state.h"
#include "server/parameters/serve/server_state.h"

/* Handles PUSH. */
muster_status steps_push(struct worker_connection *connection, muster_error *error);

/* Handles AWAIT. MUSTER_UNAVAILABLE means that the push was withdrawn, and must be sent again. */
muster_status steps_await(struct worker_connection *connection, muster_error *error);

/* Applies every step that can close, and releases every worker that may go on. Call it after any
 * change to the worker table. */
void steps_review(struct parameter_server *server);

/* Withdraws every push that is prepared or waiting, so that its worker sends it again. */
void steps_withdraw_all(struct parameter_server *server);

/* Records how far a worker that says hello has come, and tells it from which step to go on. */
void steps_handle_hello(struct worker_connection *connection);
