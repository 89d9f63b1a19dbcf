#include "common/rpc/call.h"

#include "common/rpc/call_response.h"
#include "common/rpc/server_data.h"

void rpc_call_send(struct rpc_call *call, const ProtobufCMessage *response)
{
    call_queue_response(call, response);
}

void rpc_call_finish(struct rpc_call *call, const muster_error *error)
{
    call->is_held = false;
    call_end(call, error);
    call_release(call);
}

void rpc_call_reply(struct rpc_call *call, const ProtobufCMessage *response)
{
    rpc_call_send(call, response);
    rpc_call_finish(call, NULL);
}

void rpc_call_observe(struct rpc_call *call, const struct rpc_observer *observer, void *item)
{
    call->observer = observer;
    call->item = item;
}

void *rpc_call_item(const struct rpc_call *call)
{
    return call->item;
}

const struct identity *rpc_call_identity(const struct rpc_call *call)
{
    return &call->identity;
}

const char *rpc_call_address(const struct rpc_call *call)
{
    return call->connection->address.text;
}

int64_t rpc_call_deadline_ms(const struct rpc_call *call)
{
    return call->deadline_ms;
}

const char *rpc_call_find_metadata(const struct rpc_call *call, const char *name)
{
    return metadata_find(&call->metadata[METADATA_OF_REQUEST], name);
}

bool rpc_call_add_metadata(struct rpc_call *call, enum metadata_place place, const char *name,
                           const char *value)
{
    return metadata_has_room(&call->metadata[place], name, value) &&
           metadata_append(&call->metadata[place], name, value);
}

void rpc_call_pause(struct rpc_call *call, bool is_paused)
{
    call->is_paused = is_paused;
    if (!is_paused)
        call_notify_handler_soon(call);
}
