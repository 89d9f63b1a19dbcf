/* A gRPC server on a libevent loop. The same paths take Connect's unary calls, in JSON or binary,
 * and answer a JSON request for a stream with one object a line.
 *
 * Nothing here calls a handler or an observer from within a function that they called. */
#pragma once

#include "common/base/log.h"
#include "common/net/loop.h"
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

/* Takes the listening socket, even when it fails. The log and the routes must outlive it. */
struct rpc_server *rpc_server_new(struct event_base *loop, int fd,
                                  const struct rpc_server_options *options);

/* Says goodbye to callers where it can at once, and cancels every unfinished call. */
void rpc_server_free(struct rpc_server *server);

/* New connections get these. An open one is dismissed if they refuse its certificate, or give it
 * another identity. */
void rpc_server_renew(struct rpc_server *server, struct credentials *credentials);

/* The certificates of callers with any link of their chain among `revocations`, as memory allows.
 */
struct revocations rpc_server_list_revoked(const struct rpc_server *server,
                                           const struct revocations *revocations);

/* When the oldest caller came whose handshake we have not begun, or 0. They are served in order. */
int64_t rpc_server_queued_since_ms(const struct rpc_server *server);

struct rpc_stats {
    size_t connections;
    size_t strangers;
    size_t unsent_bytes;
    uint64_t refused_connections;
    int64_t first_expiry_s; /* Among the callers' certificates, or INT64_MAX. */
};

/* It looks at every connection. */
struct rpc_stats rpc_server_get_stats(const struct rpc_server *server);

/* Makes before_sending run soon, even if there is nothing to send. */
void rpc_server_flush_soon(struct rpc_server *server);

struct rpc_observer {
    /* The caller left, its deadline passed, or it reads too slowly. The call is gone after this. */
    void (*cancelled)(void *context, void *item);
    /* Optional: everything that was sent has been passed to the connection. */
    void (*drained)(void *context, void *item);
};

void rpc_call_observe(struct rpc_call *call, const struct rpc_observer *observer, void *item);
void *rpc_call_item(const struct rpc_call *call);
const struct identity *rpc_call_identity(const struct rpc_call *call);
const char *rpc_call_address(const struct rpc_call *call);
int64_t rpc_call_deadline_ms(const struct rpc_call *call);

enum metadata_place {
    METADATA_OF_REQUEST,
    METADATA_OF_HEADERS,
    METADATA_OF_TRAILERS,
    METADATA_PLACES
};

/* The request's header of that name, if the route reads metadata; or NULL. A binary one is base64.
 */
const char *rpc_call_find_metadata(const struct rpc_call *call, const char *name);

/* For a gRPC call's headers, before its first response, or for its trailers. The value must be fit
 * for a header. False if that would pass LIMIT_METADATA_BYTES. */
bool rpc_call_add_metadata(struct rpc_call *call, enum metadata_place place, const char *name,
                           const char *value);

/* Queues one response. Past a limit on unsent bytes, the call is cancelled. */
void rpc_call_send(struct rpc_call *call, const ProtobufCMessage *response);

/* Ends the call, which is gone after this. A NULL error is success. */
void rpc_call_finish(struct rpc_call *call, const muster_error *error);

/* Sends, and finishes with success. */
void rpc_call_reply(struct rpc_call *call, const ProtobufCMessage *response);

/* While paused, a call gets no more requests, and its caller soon runs out of window. */
void rpc_call_pause(struct rpc_call *call, bool is_paused);
