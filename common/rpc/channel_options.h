/* How an RPC channel reaches its daemon. See channel.h. */
#pragma once

#include "common/net/address.h"
#include "common/trust/credentials.h"

struct rpc_channel_options {
    struct address target;
    struct credentials *credentials; /* NULL for no TLS. The channel holds a reference. */
    /* Whether to reload the credentials when their files change. With a new certificate, the
     * channel moves to a new connection once the daemon has accepted that certificate. */
    bool follows_files;
    char
        server_name[LIMIT_HOST_BYTES + 1]; /* If not empty, checked instead of the target's host. */
    /* A daemon whose certificate states another kind is refused. */
    enum identity_kind kind;
    int64_t silent_host_ms; /* When to give up on a host that stopped answering. */
};
