/* Requests that a node must get to the scheduler, but need not wait for. While the scheduler is
 * away they are kept, and afterwards they are sent in order. Only the control thread uses this. */
#pragma once

#include "common/rpc/channel.h"

/* The channel must outlive the queue. Returns NULL if memory ran out. */
struct retry_queue *retry_queue_new(struct event_base *loop, struct rpc_channel *channel);

/* Drops the requests that are still queued. Accepts NULL. */
void retry_queue_free(struct retry_queue *queue);

/* Sends a copy of the message. If LIMIT_QUEUED_REPORTS are queued, the oldest is dropped. Accepts a
 * NULL queue. */
void retry_queue_send(struct retry_queue *queue, const struct rpc_method *method,
                      const ProtobufCMessage *message);
