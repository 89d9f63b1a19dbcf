/* What a node must tell the scheduler, and need not wait for. While the scheduler is away it is
 * kept, and then sent in order. On the control thread. */
#pragma once

#include "common/rpc/channel.h"

/* NULL if memory ran out. */
struct outbox *outbox_new(struct event_base *loop, struct rpc_channel *channel);

/* Both accept a NULL outbox. The message is copied. Past the limit, the oldest is given up. */
void outbox_free(struct outbox *outbox);
void outbox_send(struct outbox *outbox, const struct rpc_method *method,
                 const ProtobufCMessage *message);
