/* The state of an RPC server, its connections and its calls. Only common/rpc may use it. */
#pragma once

#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "common/net/address.h"
#include "common/rpc/headers.h"
#include "common/rpc/http2.h"
#include "common/rpc/server_options.h"

struct rpc_server {
    struct rpc_server_options options;
    struct credentials *credentials;
    struct rpc_limits limits;
    size_t capacity; /* How many connections of all sorts the limit on open files allows. */
    bool is_short_of_files;
    struct event_base *loop;
    struct listener *listener;
    struct list connections;
    size_t admitted_count;
    size_t call_count;     /* Calls that have an open stream. */
    struct list unflushed; /* Connections with something to send. */
    struct list pending;   /* Calls whose handler is due to be notified. */
    struct event *flush;
    struct event *next_timer_event;
    int64_t timer_due_ms;
    struct timer_heap timers;
    size_t unparsed_bytes;
    size_t unsent_bytes;
    struct rpc_stats counts;

    /* Each connection that is not admitted is in `silent` or in one of the three lists of
     * handshakes, oldest first. */

    /* Connections that have sent nothing yet, or are being closed. */
    struct list silent;
    struct list handshakes_to_begin;        /* Waiting for the server to begin the handshake. */
    struct list handshakes_awaiting_caller; /* Waiting for the caller's next message. */
    struct list handshakes_to_continue;     /* The caller has answered, and waits for the server. */
    /* Connections that speak HTTP/2 without the required TLS. They are in `silent` too. */
    struct list unsafe;
    size_t handshake_count;
    /* Gives the accept queue its share of the loop. */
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
    /* Held while the connection counts as an unfinished handshake. */
    struct credentials *handshake_credentials;
    struct http2 http2;
    struct timer timer;
    int64_t last_activity_ms;
    int64_t handshake_left_ms; /* The time that the caller has left for its handshake. */
    struct address_text address;

    struct identity identity;
    struct validity validity;
    bool was_warned_of;
    bool is_admitted;
    muster_error rejection; /* Why an open connection is not admitted. */
    bool has_sent_goaway;

    struct list calls;
    size_t unsent_bytes;
    bool had_backlog; /* Output was waiting at the last periodic check. */
    bool has_read;    /* The caller has read some output since that check. */
};

/* A call is freed once its stream has closed and no handler holds it, in either order. */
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
    struct buffer metadata[METADATA_PLACES]; /* Each holds alternating names and values. */
    struct buffer received;
    size_t discarded_bytes;
    size_t withheld_bytes; /* Flow-control credit that is not returned while the call is paused. */
    bool has_all_headers;
    bool is_paused;
    /* The caller has closed its side, or the server no longer waits for that. */
    bool has_all_requests;
    /* The handler has been given the only request, or the NULL after the last. */
    bool has_told_end;
    bool has_wrong_json;

    bool is_held; /* A handler has been given the call, and has not finished it. */
    const struct rpc_observer *observer;
    void *item;
    /* The observer's `drained` is due once `unsent` is empty. */
    bool owes_drained;

    struct buffer unsent;
    bool has_headers_sent;
    /* The outcome is set or the stream is gone, so no more responses are accepted. */
    bool is_ended;
    bool has_failed;
    int http_status; /* If not 0, overrides the HTTP status that goes with the outcome. */
    muster_error outcome;
};
