/* The thread that runs a communicator's non-blocking collectives, one after another. */
#pragma once

#include "client/comm/request.h"

bool collective_queue_is_busy(const struct collective_queue *queue);

/* Waits until none is pending. */
muster_status collective_queue_drain(muster_comm *comm, muster_error *error);

/* Waits for those that are pending. Accepts NULL. */
void collective_queue_free(struct collective_queue *queue);
