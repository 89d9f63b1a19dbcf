/* What a service gives to an RPC server: its routes, handlers and limits. Also the server's
 * statistics. See server.h. */
#pragma once

#include "common/base/log.h"
#include "common/rpc/method.h"
#include "common/trust/credentials.h"

struct rpc_call;

/* Gets each request, which is valid until it returns. Where requests stream, it is called once
 * more with NULL after the last. It must finish the call, now or later; if later, and it keeps the
 * call, it must observe it, to learn of its cancellation. */
typedef void rpc_handler(void *context, struct rpc_call *call, const ProtobufCMessage *request);

#define RPC_KIND(kind) (1U << (kind))

struct rpc_route {
    const struct rpc_method *method;
    unsigned kinds; /* RPC_KIND of each certificate that may call it. */
    rpc_handler *handle;
    bool reads_metadata;
};

/* Those that are 0 are as common/base/limits.h has them. */
struct rpc_limits {
    size_t connections;
    size_t strangers;
    size_t handshakes;
    int64_t handshake_ms;
    int64_t request_ms;
    int64_t stall_ms;
    int64_t idle_ms;
    size_t unparsed_bytes;
    size_t calls;
};

struct rpc_server_options {
    struct credentials *credentials; /* NULL to serve in the clear, and to check nobody. */
    struct rpc_limits limits;
    struct log *log;
    const struct rpc_route *routes;
    size_t route_count;
    void *context;
    /* If set, runs once for each batch of replies, before any of them leaves. While it returns
     * false they stay. This is where a service stores what it is about to acknowledge. */
    bool (*before_sending)(void *context);
    /* If set, learns of each call's outcome. The route is NULL for a path that has none. */
    void (*ended)(void *context, const struct rpc_route *route, muster_status status);
    size_t reserved_files; /* For others in the process, beyond the usual few. */
};

struct rpc_stats {
    size_t connections;
    size_t strangers;
    size_t unsent_bytes;
    uint64_t refused_connections;
    int64_t first_expiry_s; /* Among the callers' certificates, or INT64_MAX. */
};
