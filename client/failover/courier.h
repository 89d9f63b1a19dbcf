/* Gets a call to a federation: it tries again, tries other servers, and waits out safe mode. The
 * library and `muster fl` share this. */
#pragma once

#include "client/failover/trip.h"
#include "common/config/settings.h"

/* Set the limits and the interruption after courier_init. */
struct courier {
    struct address servers[LIMIT_SERVERS];
    size_t count;
    size_t current;
    struct rpc_channel_options target;
    struct credentials_source source;

    int64_t timeout_ms;
    int64_t turn_timeout_ms;
    bool is_hasty; /* It gives up once no server can be reached. */
    struct interruption interruption;
};

/* `servers` has commas between its addresses. Call courier_fini even if this fails. */
muster_status courier_init(struct courier *courier, const char *servers,
                           const struct settings *settings, muster_error *error);
void courier_fini(struct courier *courier);

/* Succeeds if the call is accepted. One that gives a model or notes waits for its turn, and any
 * other is late if it is not its turn. */
muster_status courier_send(struct courier *courier, struct trip *trip, muster_error *error);
