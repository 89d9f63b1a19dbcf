/* The launcher's Launch stream. It brings the ranks before any process starts, and then stays open
 * so that the scheduler keeps those ranks, and can say when another host has failed the job. */
#pragma once

#include "client/cli/run/placement.h"
#include "common/protocol/scheduler/methods.h"
#include "common/rpc/channel.h"

struct launch_stream_callbacks {
    /* The launch's placement and job are settled, or else `error` says why they never will be. */
    void (*placed)(void *context, const muster_error *error);
    /* The stream had to be opened again, so the scheduler may have forgotten what it was told. */
    void (*reopened)(void *context);
    void (*failed)(void *context, const Muster__V1__Cause *cause);
    /* Called when every launcher of the attempt has succeeded. If this launcher is not placed yet,
     * it never will be. */
    void (*succeeded)(void *context);
    void *context;
};

/* The launch and the channel must outlive the stream. NULL if memory ran out. */
struct launch_stream *launch_stream_new(struct event_base *loop, struct rpc_channel *channel,
                                        struct launch *launch,
                                        const struct launch_stream_callbacks *callbacks);

/* While the launcher is suspended it prints nothing, and its wait does not count. Accepts NULL. */
void launch_stream_set_suspended(struct launch_stream *stream, bool is_suspended);

/* Leaves the stream open for the final report to end, but makes no more callbacks. Accepts NULL. */
void launch_stream_detach(struct launch_stream *stream);

/* Accepts NULL. */
void launch_stream_free(struct launch_stream *stream);
