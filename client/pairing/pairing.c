#include "client/pairing/pairing.h"

#include <inttypes.h>
#include <muster/comm.h>
#include <muster/job.h>
#include <muster/message.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/rpc/message.h"

muster_status server_record_publish(muster_node *node, int32_t rank, struct server_record record,
                                    muster_error *error)
{
    char text[64] = "";
    text_append(text, sizeof text, "%x %x %016" PRIx64 " %016" PRIx64, PARAMETER_PROTOCOL,
                record.servers, record.layout, record.server_id);
    return muster_route_register(node, parameter_route(rank).text, text, error);
}

static muster_status check_protocol(uint64_t protocol, muster_error *error)
{
    if (protocol == PARAMETER_PROTOCOL)
        return MUSTER_OK;
    return error_set(error, MUSTER_UNIMPLEMENTED,
                     "the peer speaks protocol %" PRIu64 " of the parameter server, and release "
                     "%s speaks %d",
                     protocol, MUSTER_VERSION_TEXT, PARAMETER_PROTOCOL);
}

muster_status server_record_read(muster_node *node, int32_t rank, int64_t timeout_ms,
                                 struct server_record *out, muster_error *error)
{
    muster_route route = {sizeof route};
    const muster_status status =
        muster_route_lookup(node, parameter_route(rank).text, timeout_ms, &route, error);
    if (status != MUSTER_OK)
        return status;
    char *at = route.address;
    if (check_protocol(strtoull(at, &at, 16), error) != MUSTER_OK)
        return MUSTER_UNIMPLEMENTED;
    const uint64_t servers = strtoull(at, &at, 16);
    out->servers = (int32_t)servers;
    out->layout = strtoull(at, &at, 16);
    out->server_id = strtoull(at, &at, 16);
    if (servers <= (uint64_t)rank || servers > LIMIT_SERVERS || out->server_id == 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "node %s has taken the route \"%s\" for something else", route.node_id,
                         parameter_route(rank).text);
    return MUSTER_OK;
}

muster_status pair_form(muster_node *node, const char *connect_request, int32_t own_rank,
                        int64_t op_timeout_ms, muster_comm **out, muster_error *error)
{
    const muster_comm_options options = {.size = sizeof options,
                                         .op_timeout_ms = op_timeout_ms,
                                         .has_rank = true,
                                         .rank = own_rank,
                                         .join_timeout_ms = LIMIT_PAIRING_MS};
    return muster_comm_group(node, connect_request, 2, &options, out, error);
}

muster_status pair_receive_message(muster_comm *pair, const struct message_head *head,
                                   const ProtobufCMessageDescriptor *type, struct arena *arena,
                                   void *out, muster_error *error)
{
    if (check_protocol(head->protocol, error) != MUSTER_OK)
        return MUSTER_UNIMPLEMENTED;
    if (head->length > LIMIT_PARAMETER_HEAD_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "a message is %u bytes long; the limit is %d", head->length,
                         LIMIT_PARAMETER_HEAD_BYTES);
    if (head->length <= HEAD_TEXT_BYTES)
        return message_decode(type, head->text, head->length, arena, out, error);

    uint8_t *text = arena_allocate(arena, head->length, 1);
    if (text == NULL)
        return error_no_memory(error);
    memcpy(text, head->text, HEAD_TEXT_BYTES);
    const muster_status status =
        muster_receive(pair, text + HEAD_TEXT_BYTES, head->length - HEAD_TEXT_BYTES, MUSTER_U8,
                       1 - muster_comm_rank(pair), 0, error);
    return status == MUSTER_OK ? message_decode(type, text, head->length, arena, out, error)
                               : status;
}
