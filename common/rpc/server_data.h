/* The state of an RPC server, its connections and its calls. Only common/rpc may use it. */
#pragma once

#include "common/base/list.h"
#include "common/base/timer_heap.h"
#include "common/net/address.h"
#include "common/rpc/call.h"
#include "common/rpc/headers.h"
#include "common/rpc/http2.h"
#include "common/rpc/server_options.h"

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
