#include "common/rpc/flush.h"

#include "common/rpc/server_data.h"

void rpc_server_flush_soon(struct rpc_server *server)
{
    loop_soon(server->flush);
}

void connection_flush_soon(struct rpc_connection *connection)
{
    list_append(&connection->server->unflushed, &connection->in_unflushed, connection);
    rpc_server_flush_soon(connection->server);
}
