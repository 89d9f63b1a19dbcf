/* How an RPC channel reaches its daemon. See channel.h. */
#pragma once

#include "common/net/address.h"
#include "common/trust/credentials.h"

struct rpc_channel_options {
    struct address target;
    struct credentials *credentials; /* NULL to speak in the clear. The channel holds them. */
    /* Whether to read them again when their files change. With a new certificate, it moves to a new
     * connection once the daemon has accepted that. */
    bool follows_files;
    char
        server_name[LIMIT_HOST_BYTES + 1]; /* If not empty, checked instead of the target's host. */
    enum identity_kind kind;               /* A daemon that calls itself another kind is refused. */
    int64_t silent_host_ms;                /* When to give up on a host that stopped answering. */
};
