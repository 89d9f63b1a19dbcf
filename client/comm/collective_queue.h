/* The thread that runs a communicator's non-blocking collectives, one after another. */
#pragma once

#include "client/comm/request.h"

/* Whether any started collective has yet to end. Accepts NULL. */
bool collective_queue_is_busy(const struct collective_queue *queue);

/* Waits until no started collective is pending. The communicator must have a queue. */
muster_status collective_queue_drain(muster_comm *comm, muster_error *error);

/* Waits for the pending collectives to end, and stops the thread. Accepts NULL. */
void collective_queue_free(struct collective_queue *queue);
