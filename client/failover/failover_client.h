/* Gets a call to a federation: it tries again, tries other servers, and waits out safe mode. The
 * library and `muster fl` share this. */
#pragma once

#include "client/failover/call_attempt.h"
#include "common/config/settings.h"

/* Set the limits and the interruption after failover_client_init. */
struct failover_client {
    struct address servers[LIMIT_SERVERS];
    size_t count;
    size_t current;
    struct rpc_channel_options target;
    struct credentials_source source;

    int64_t timeout_ms;
    int64_t turn_timeout_ms;
    bool fails_fast; /* It gives up once no server can be reached. */
    struct interruption interruption;
};

/* `servers` has commas between its addresses. Call failover_client_fini even if this fails. */
muster_status failover_client_init(struct failover_client *failover, const char *servers,
                                   const struct settings *settings, muster_error *error);
void failover_client_fini(struct failover_client *failover);

/* Succeeds if the call is accepted. One that gives a model or notes waits for its turn, and any
 * other is late if it is not its turn. */
muster_status failover_client_send(struct failover_client *failover, struct call_attempt *call,
                                   muster_error *error);
