/* A communicator's requests, and the thread that runs them. */
#pragma once

#include "client/comm/comm.h"

/* Waits until no request is pending. If that is interrupted, it aborts the communicator first. */
muster_status queue_drain(muster_comm *comm, muster_error *error);

bool queue_is_busy(const struct queue *queue);

/* Aborts the communicator if a request is pending. Accepts NULL. */
void queue_free(struct queue *queue);
