/* What the server's files share: server.c keeps connections, call_request.c reads calls, and
 * call_response.c answers them. */
#pragma once

#include "common/base/agenda.h"
#include "common/base/list.h"
#include "common/net/address.h"
#include "common/rpc/headers.h"
#include "common/rpc/http2.h"
#include "common/rpc/server.h"

struct rpc_server {
    struct rpc_server_options options;
    struct event_base *loop;
    struct listener *listener;
    struct list connections;
    struct list unflushed; /* Connections with something to send. */
    struct list pending;   /* Calls whose handler has something to be told. */
    struct event *flush;
    struct event *timer;
    struct agenda agenda;
    size_t unparsed_bytes;
};

enum connection_state {
    CONNECTION_NEW,
    CONNECTION_SHAKING_HANDS,
    CONNECTION_OPEN,
    CONNECTION_LINGERING,
};

struct rpc_connection {
    struct rpc_server *server;
    struct list_entry in_server;
    struct list_entry in_unflushed;
    enum connection_state state;
    struct http2 http2;
    struct alarm alarm;
    struct address_text address;
    struct identity identity;
    struct list calls;
    size_t unsent_bytes;
};

/* Freed once its stream has closed and its handler has let go, in either order. */
struct rpc_call {
    struct rpc_server *server;
    struct rpc_connection *connection; /* NULL once the stream has closed. */
    struct list_entry in_connection;
    struct list_entry in_pending;
    int32_t stream_id;
    struct identity identity;
    const struct rpc_route *route;
    enum content_type content;
    int64_t deadline_ms;
    struct alarm alarm;

    size_t header_bytes;
    struct buffer inbox;
    size_t discarded_bytes;
    size_t withheld_bytes; /* Credit that is not returned while paused. */
    bool is_paused;
    bool has_all_requests;
    bool has_told_end;

    bool is_held; /* By the handler. */
    const struct rpc_observer *observer;
    void *item;
    bool owes_drained;

    struct buffer outbox;
    bool has_headers_sent;
    bool is_ended;
    bool has_failed;
    int http_status; /* If not 0, overrides the one that goes with the outcome. */
    muster_error outcome;
};

extern const struct http2_callbacks call_callbacks;

void connection_flush_soon(struct rpc_connection *connection);

/* Fixes the outcome, unless one is fixed. A handler that holds the call will see it cancelled. */
void call_end(struct rpc_call *call, const muster_error *error);

/* Sends the outcome if that is due. */
void call_respond(struct rpc_call *call);

void call_reset(struct rpc_call *call, uint32_t http2_error);
void call_attend_soon(struct rpc_call *call);
void call_attend(struct rpc_call *call);
void call_drop_inbox(struct rpc_call *call);

/* The stream's and the handler's ends of the call's life. */
void call_detach(struct rpc_call *call);
void call_release(struct rpc_call *call);
