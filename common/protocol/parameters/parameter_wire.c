#include "common/protocol/parameters/parameter_wire.h"

#include <assert.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays travel and rest as in memory");

struct parameter_key parameter_route(int32_t rank)
{
    struct parameter_key key = {PARAMETER_PREFIX};
    text_append(key.text, sizeof key.text, "%d", rank);
    return key;
}

static struct parameter_key key_of_server(uint64_t server_id, const char *part)
{
    struct parameter_key key = {PARAMETER_PREFIX};
    text_append(key.text, sizeof key.text, "%016" PRIx64 "/%s", server_id, part);
    return key;
}

struct parameter_key parameter_wakeup_key(uint64_t server_id)
{
    return key_of_server(server_id, "bell");
}

struct parameter_key parameter_connect_prefix(uint64_t server_id)
{
    return key_of_server(server_id, "from/");
}

struct parameter_key parameter_stored_key(uint64_t server_id)
{
    return key_of_server(server_id, "stored");
}

struct parameter_key parameter_unstored_key(uint64_t server_id)
{
    struct parameter_key key = {PARAMETER_UNSTORED_PREFIX};
    text_append(key.text, sizeof key.text, "%016" PRIx64, server_id);
    return key;
}

struct parameter_key parameter_gone_key(const char *node_id)
{
    struct parameter_key key = {PARAMETER_GONE_PREFIX};
    text_append(key.text, sizeof key.text, "%s", node_id);
    return key;
}

struct parameter_key parameter_unconfirmed_key(struct push_range pushes)
{
    struct parameter_key key = {PARAMETER_UNCONFIRMED_PREFIX};
    text_append(key.text, sizeof key.text, "%" PRIx64 "/%" PRIx64 "/%" PRIx64, pushes.session,
                pushes.first_step, pushes.last_step);
    return key;
}

bool parameter_unconfirmed_parse(const char *key, struct push_range *out)
{
    char *end;
    out->session = strtoull(key + strlen(PARAMETER_UNCONFIRMED_PREFIX), &end, 16);
    out->first_step = *end == '/' ? strtoull(end + 1, &end, 16) : 0;
    out->last_step = *end == '/' ? strtoull(end + 1, &end, 16) : 0;
    return *end == '\0' && out->first_step < out->last_step && out->last_step <= LIMIT_STEPS;
}

bool message_head_encode(const ProtobufCMessage *message, struct buffer *to)
{
    const size_t length = protobuf_c_message_get_packed_size(message);
    const size_t size = offsetof(struct message_head, text) + MAX(length, HEAD_TEXT_BYTES);
    uint8_t *room = buffer_reserve(to, size);
    if (room == NULL)
        return false;
    memcpy(room, &(struct message_head){PARAMETER_PROTOCOL, (uint32_t)length},
           sizeof(struct message_head));
    protobuf_c_message_pack(message, room + offsetof(struct message_head, text));
    buffer_commit(to, size);
    return true;
}
