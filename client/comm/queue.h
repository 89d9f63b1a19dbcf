/* The thread that runs a communicator's non-blocking collectives, one after another. */
#pragma once

#include "client/comm/request.h"

bool queue_is_busy(const struct queue *queue);

/* Waits until none is pending. */
muster_status queue_drain(muster_comm *comm, muster_error *error);

/* Waits for those that are pending. Accepts NULL. */
void queue_free(struct queue *queue);
