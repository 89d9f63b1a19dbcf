/* What a node must tell the scheduler, and need not wait for. While the scheduler is away it is
 * kept, and then sent in order. On the control thread. */
#pragma once

#include "common/rpc/channel.h"

/* NULL if memory ran out. */
struct retry_queue *retry_queue_new(struct event_base *loop, struct rpc_channel *channel);

/* Both accept a NULL outbox. The message is copied. Past the limit, the oldest is given up. */
void retry_queue_free(struct retry_queue *queue);
void retry_queue_send(struct retry_queue *queue, const struct rpc_method *method,
                      const ProtobufCMessage *message);
