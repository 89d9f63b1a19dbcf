/* What a service gives to an RPC server: its routes, handlers, observers and limits. Also the
 * server's statistics. See server.h. */
#pragma once

#include "common/base/log.h"
#include "common/rpc/method.h"
#include "common/trust/credentials.h"

struct rpc_call;

/* Called with each request, which is valid until the handler returns. If the method streams
 * requests, it is called once more with NULL after the last. The handler must finish the call, now
 * or later. If it keeps the call for later, it must use rpc_call_observe to learn of a
 * cancellation. */
typedef void rpc_handler(void *context, struct rpc_call *call, const ProtobufCMessage *request);

#define RPC_KIND(kind) (1U << (kind))

struct rpc_route {
    const struct rpc_method *method;
    unsigned kinds; /* The RPC_KIND bits of the certificates that may call the method. */
    rpc_handler *handle;
    bool reads_metadata;
};

/* A limit that is 0 takes its default from common/base/limits.h. */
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
    struct credentials *credentials; /* NULL to serve without TLS and without checking callers. */
    struct rpc_limits limits;
    struct log *log;
    const struct rpc_route *routes;
    size_t route_count;
    void *context;
    /* If set, runs once for each batch of replies, before any of them is sent. While it returns
     * false, the replies stay queued. This is where a service stores what it is about to
     * acknowledge. */
    bool (*before_sending)(void *context);
    /* If set, is called with each call's outcome. The route is NULL for an unknown path. */
    void (*ended)(void *context, const struct rpc_route *route, muster_status status);
    /* Descriptors to leave for the rest of the process, beyond the usual few. */
    size_t reserved_files;
};

struct rpc_stats {
    size_t connections;
    size_t strangers;
    size_t unsent_bytes;
    uint64_t refused_connections;
    int64_t first_expiry_s; /* The earliest expiry of a caller's certificate, or INT64_MAX. */
};

struct rpc_observer {
    /* Called if the caller left, the deadline passed, or the caller reads too slowly. The call is
     * invalid afterwards. */
    void (*cancelled)(void *context, void *item);
    /* Optional: everything that was sent has been passed to the connection. */
    void (*drained)(void *context, void *item);
};

enum metadata_place {
    METADATA_OF_REQUEST,
    METADATA_OF_HEADERS,
    METADATA_OF_TRAILERS,
    METADATA_PLACES
};
