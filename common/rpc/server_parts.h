/* What the server's files share: entrance.c lets connections in, connection.c keeps them,
 * call_request.c reads calls, call_response.c answers them, and server.c sends. */
#pragma once

#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "common/net/address.h"
#include "common/rpc/headers.h"
#include "common/rpc/http2.h"
#include "common/rpc/server.h"

struct rpc_server {
    struct rpc_server_options options;
    struct credentials *credentials;
    struct rpc_limits limits;
    size_t capacity; /* For connections of all sorts, by the limit on open files. */
    bool is_short_of_files;
    struct event_base *loop;
    struct listener *listener;
    struct list connections;
    size_t admitted_count;
    size_t call_count;     /* With an open stream. */
    struct list unflushed; /* Connections with something to send. */
    struct list pending;   /* Calls whose handler has something to be told. */
    struct event *flush;
    struct event *next_timer_event;
    int64_t timer_due_ms;
    struct timer_heap timers;
    size_t unparsed_bytes;
    size_t unsent_bytes;
    struct rpc_stats counts;

    /* A connection that is not admitted is in one of these, oldest first. */
    struct list silent;                     /* It has sent nothing yet, or is on its way out. */
    struct list handshakes_to_begin;        /* It waits for us to begin the handshake. */
    struct list handshakes_awaiting_caller; /* We wait for it. */
    struct list handshakes_to_continue;     /* It waits for us to go on. */
    struct list unsafe; /* Also in `silent`: it speaks HTTP/2 without the TLS that we want. */
    size_t handshake_count;
    struct event *turn;
};

enum connection_state {
    CONNECTION_NEW,
    CONNECTION_HANDSHAKING,
    CONNECTION_OPEN,
    CONNECTION_LINGERING,
};

struct rpc_connection {
    struct rpc_server *server;
    struct list_entry in_server;
    struct list_entry in_unflushed;
    struct list_entry in_accept_queue;
    struct list_entry in_unsafe;
    enum connection_state state;
    struct credentials *handshake_credentials; /* While it counts as an unfinished handshake. */
    struct http2 http2;
    struct timer timer;
    int64_t last_activity_ms;
    int64_t handshake_left_ms; /* What it has left of its time to shake hands. */
    struct address_text address;

    struct identity identity;
    struct validity validity;
    bool was_warned_of;
    bool is_admitted;
    muster_error rejection; /* Why not, if it is open. */
    bool has_sent_goaway;

    struct list calls;
    size_t unsent_bytes;
    bool had_backlog; /* At the last check, */
    bool has_read;    /* and since. */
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
    struct timer timer;

    size_t header_bytes;
    struct buffer metadata[METADATA_PLACES]; /* Each is names and values, with their terminators. */
    struct buffer received;
    size_t discarded_bytes;
    size_t withheld_bytes; /* Credit that is not returned while paused. */
    bool has_all_headers;
    bool is_paused;
    bool has_all_requests;
    bool has_told_end;
    bool has_wrong_json;

    bool is_held; /* By the handler. */
    const struct rpc_observer *observer;
    void *item;
    bool owes_drained;

    struct buffer unsent;
    bool has_headers_sent;
    bool is_ended;
    bool has_failed;
    int http_status; /* If not 0, overrides the one that goes with the outcome. */
    muster_error outcome;
};

extern const struct http2_callbacks call_callbacks;

/* entrance.c. The first two are the callbacks of the listener and of `turn`. */
void accept_queue_on_accepted(void *context, int fd);
void accept_queue_on_turn(int fd, short events, void *context);
void accept_queue_hear(struct rpc_connection *connection);
void connection_leave_accept_queue(struct rpc_connection *connection);

/* connection.c. The first three may free it. */
void connection_on_ready(int fd, short events, void *context);
void connection_open(struct rpc_connection *connection);
void connection_free(struct rpc_connection *connection);
void connection_on_settings(struct rpc_connection *connection);
void connection_flush_soon(struct rpc_connection *connection);
void connection_set_timer(struct rpc_connection *connection, int64_t delay_ms,
                          void (*fire)(struct timer *));

/* Closing with unread input would reset the connection, and wipe out our last words. */
void connection_linger(struct rpc_connection *connection);

/* It takes no new calls, and ends after those that it has. */
void connection_send_goaway(struct rpc_connection *connection);

/* Dismisses an admitted one unless the server's new credentials give it the same identity. */
void connection_recheck_identity(struct rpc_connection *connection);

/* Fixes the outcome, unless one is fixed. A handler that holds the call will see it cancelled. */
void call_end(struct rpc_call *call, const muster_error *error);

/* Through log_refusal or log_denial, with who called what. */
void call_log_refusal(const struct rpc_call *call, void (*write)(struct log *, const char *, ...),
                      const muster_error *error);

/* Sends the outcome if that is due. */
void call_respond(struct rpc_call *call);

void call_reset(struct rpc_call *call, uint32_t http2_error);
void call_notify_handler_soon(struct rpc_call *call);
void call_notify_handler(struct rpc_call *call);
void call_drop_received(struct rpc_call *call);

/* The stream's and the handler's ends of the call's life. */
void call_detach(struct rpc_call *call);
void call_release(struct rpc_call *call);
