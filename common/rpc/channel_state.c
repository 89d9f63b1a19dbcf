#include "common/rpc/channel_state.h"

#include "common/base/clock.h"
#include "common/net/socket.h"

void channel_work_soon(struct rpc_channel *channel)
{
    loop_soon(channel->work);
}

void channel_connection_is_up(struct channel_connection *connection)
{
    struct rpc_channel *channel = connection->channel;
    connection->is_up = true;
    channel->current = connection;
    channel->upcoming = NULL;
    event_del(connection->overdue);
    channel->local_address = socket_local_address(connection->http2.stream->fd);
    channel->last_failure.status = MUSTER_OK;
    channel->backoff = (struct backoff){0};
    /* Pause even after a success, so that a daemon that accepts and then hangs up is not dialled in
     * a tight loop. */
    channel->next_attempt_ms = clock_now_ms() + BACKOFF_FIRST_MS;
}
