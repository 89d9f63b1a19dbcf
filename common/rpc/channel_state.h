/* The state of an RPC channel and its connections, which channel.c and request.c both change. Only
 * common/rpc may use it. */
#pragma once

#include "common/base/list.h"
#include "common/net/backoff.h"
#include "common/rpc/channel_options.h"
#include "common/rpc/http2.h"

struct rpc_channel {
    struct rpc_channel_options options;
    struct event_base *loop;
    struct event *work;
    struct dialer *dialer;
    struct reloader *reloader;
    struct channel_connection *current;  /* The connection that takes new requests. */
    struct channel_connection *upcoming; /* The connection that is being opened. */
    /* All connections, including those that drain after a GOAWAY. */
    struct list connections;
    struct list waiting; /* Requests without a connection. */
    struct backoff backoff;
    int64_t next_attempt_ms;
    struct address local_address;
    muster_error broken_files; /* Why the latest reload of the credentials failed, or OK. */
    muster_error last_failure; /* Why the latest attempt to connect failed; OK once one is up. */
};

struct channel_connection {
    struct rpc_channel *channel;
    struct list_entry in_channel;
    struct credentials *credentials;
    struct http2 http2;
    struct event *overdue;
    bool is_up;       /* The daemon's SETTINGS have come, so it has accepted our certificate. */
    bool is_outdated; /* The channel has a newer certificate than this connection used. */
    struct list requests;
};

/* Has channel.c submit waiting requests, dial and send, once the current callback has returned. */
void channel_work_soon(struct rpc_channel *channel);

/* Called when the daemon's first SETTINGS arrive. New requests use this connection from now on. */
void channel_connection_is_up(struct channel_connection *connection);
