/* Where a node listens for peers, and what it tells them to dial. */
#pragma once

#include "common/config/settings.h"
#include "common/net/address.h"
#include "common/protocol/scheduler/methods.h"

struct own_address {
    struct address bound;
    struct address advertised;
    Muster__V1__Inbound inbound;
};

/* Refuses settings that contradict each other. */
muster_status own_address_check(const struct settings *settings, muster_error *error);

/* Sets only the host of `out`: the one that a node with these settings would tell its peers. */
muster_status own_address_choose_host(const struct settings *settings, const struct address *route,
                                      struct address *out, muster_error *error);

/* Opens the peer port, and gives the caller its socket. `route` is the local address of the
 * connection to the scheduler. The port listens on that address by default, because a host's name
 * often resolves to nothing useful. */
muster_status own_address_listen(const struct settings *settings, const struct address *route,
                                 int *listener, struct own_address *out, muster_error *error);
