/* Makes a call to a federation's servers. It retries, fails over to the next server, and waits for
 * safe mode to end. The library and `muster fl` share it. Calls block, and one thread uses a client
 * at a time. */
#pragma once

#include "client/failover/call_attempt.h"
#include "common/config/settings.h"

/* Set the timeouts, `fails_fast` and the interruption after failover_client_init. */
struct failover_client {
    struct address servers[LIMIT_SERVERS];
    size_t count;
    size_t current;
    struct rpc_channel_options target;
    struct credentials_source source;

    int64_t timeout_ms;
    int64_t turn_timeout_ms;
    bool fails_fast; /* Give up as soon as no server can be reached. */
    struct interruption interruption;
};

/* `servers` is a list of addresses with commas between them. Call failover_client_fini even if this
 * fails. */
muster_status failover_client_init(struct failover_client *failover, const char *servers,
                                   const struct settings *settings, muster_error *error);
void failover_client_fini(struct failover_client *failover);

/* Succeeds once a server accepts the call. A call for a model or for notes waits until its round
 * comes. Any other call that is outside its round fails with MUSTER_REASON_LATE. */
muster_status failover_client_send(struct failover_client *failover, struct call_attempt *call,
                                   muster_error *error);
