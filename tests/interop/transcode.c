/* Our JSON, for comparing with protobuf's own. Each line is a type's name and a message, in JSON or
 * in hexadecimal. The answer is the message in the other form, or "!" and why not. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/protocol/federation/federation_methods.h"
#include "common/rpc/json.h"
#include "muster/v1/parameters.pb-c.h"
#include "muster/v1/peer.pb-c.h"
#include "muster/v1/servers.pb-c.h"
#include "server/scheduler/rpc/method_table.h"
#include "tests/support/unit.h"
#include "unit/testing.pb-c.h"

static const ProtobufCMessageDescriptor *find_within(const ProtobufCMessageDescriptor *type,
                                                     const char *name)
{
    const ProtobufCMessageDescriptor *found = strcmp(type->name, name) == 0 ? type : NULL;
    for (unsigned i = 0; found == NULL && i < type->n_fields; i++) {
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE && type->fields[i].descriptor != type)
            found = find_within(type->fields[i].descriptor, name);
    }
    return found;
}

static const ProtobufCMessageDescriptor *find(const char *name)
{
    const ProtobufCMessageDescriptor *const others[] = {&testing__sample__descriptor,
                                                        &testing__parcel__descriptor,
                                                        &muster__v1__peer_hello__descriptor,
                                                        &muster__v1__peer_welcome__descriptor,
                                                        &muster__v1__peer_ready__descriptor,
                                                        &muster__v1__ledger__descriptor,
                                                        &muster__v1__proposal__descriptor,
                                                        &muster__v1__turn__descriptor,
                                                        &muster__v1__parameter_request__descriptor,
                                                        &muster__v1__parameter_reply__descriptor,
                                                        &muster__v1__stored_shard__descriptor};
    const struct rpc_method *const federation[] = {
        &method_start,          &method_update,       &method_get_model,    &method_upload,
        &method_pull_aggregate, &method_push_weights, &method_push_metrics, &method_get_status,
        &method_enable,         &method_disable,      &method_new_instance, &method_post_note,
        &method_get_notes};
    const ProtobufCMessageDescriptor *found = NULL;
    for (size_t i = 0; found == NULL && i < COUNT_OF(others); i++)
        found = find_within(others[i], name);
    for (size_t i = 0; found == NULL && i < 2 * (service_route_count + COUNT_OF(federation)); i++) {
        const struct rpc_method *method = i / 2 < service_route_count
                                              ? service_routes[i / 2].method
                                              : federation[i / 2 - service_route_count];
        found = find_within(i % 2 == 0 ? method->request : method->response, name);
    }
    return found;
}

static muster_status transcode(const ProtobufCMessageDescriptor *type, char *text,
                               struct arena *arena, struct buffer *out, muster_error *error)
{
    ProtobufCMessage *message;
    uint8_t *bytes = (uint8_t *)text;
    size_t size = strcspn(text, "\n");
    const bool is_json = text[0] == '{';
    size /= is_json ? 1 : 2;
    for (size_t i = 0; !is_json && i < size; i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    const muster_status status =
        (is_json ? json_decode : message_decode)(type, bytes, size, arena, &message, error);
    REQUIRE(status != MUSTER_OK || (is_json ? message_encode : json_encode)(message, out));
    for (size_t i = 0; i < buffer_size(out); i++)
        printf(is_json ? "%02x" : "%c", buffer_data(out)[i]);
    return status;
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        char *text = line;
        const ProtobufCMessageDescriptor *type = find(strsep(&text, " "));
        REQUIRE(type != NULL && text != NULL);
        struct arena arena = MESSAGE_ARENA_INIT;
        struct buffer out = {0};
        muster_error error;
        if (transcode(type, text, &arena, &out, &error) != MUSTER_OK)
            printf("!%s", error.message);
        putchar('\n');
        buffer_fini(&out);
        arena_fini(&arena);
    }
    free(line);
}
