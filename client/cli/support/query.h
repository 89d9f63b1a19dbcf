/* Blocking calls to a scheduler, for commands that ask and print. */
#pragma once

#include "common/config/settings.h"
#include "common/rpc/channel.h"

struct query {
    struct event_base *loop;
    struct rpc_channel *channel;
    struct arena arena; /* Holds every response until query_fini. */
    int64_t wait_ms; /* How long the scheduler is asked to wait. It extends the call's deadline. */
};

/* Sets up the channel, and warns of a certificate that is about to expire. Call query_fini even if
 * this fails. */
muster_status query_init(struct query *query, const struct settings *settings, muster_error *error);

/* Like query_init, but with ready channel options, and without the warning. */
muster_status query_open(struct query *query, const struct rpc_channel_options *target,
                         muster_error *error);
void query_fini(struct query *query);

/* Makes a call, without retrying, and blocks until it ends. */
muster_status query_call(struct query *query, const struct rpc_method *method,
                         const ProtobufCMessage *request, void **response, muster_error *error);
