#include "common/rpc/json_encode.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <openssl/evp.h>

#include "common/rpc/headers.h"

struct json_name json_name_of(const ProtobufCFieldDescriptor *field)
{
    struct json_name name = {""};
    size_t length = 0;
    for (const char *at = field->name; *at != '\0' && length + 1 < sizeof name.text; at++) {
        const bool starts_word = at > field->name && at[-1] == '_' && *at >= 'a' && *at <= 'z';
        if (*at != '_')
            name.text[length++] = (char)(starts_word ? *at - 'a' + 'A' : *at);
    }
    return name;
}

static json_t *from_real(double value)
{
    if (isnan(value))
        return json_string("NaN");
    if (isinf(value))
        return json_string(value > 0 ? "Infinity" : "-Infinity");
    return json_real(value);
}

static json_t *from_bytes(const ProtobufCBinaryData *bytes)
{
    uint8_t *text = malloc((bytes->len + 2) / 3 * 4 + 1);
    if (text == NULL)
        return NULL;
    const int length = EVP_EncodeBlock(text, bytes->data, (int)bytes->len);
    json_t *json = json_stringn((const char *)text, (size_t)length);
    free(text);
    return json;
}

static json_t *from_enum(const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    return value != NULL ? json_string(value->name) : json_integer(number);
}

static json_t *from_message(const ProtobufCMessage *message);

static json_t *from_value(const ProtobufCFieldDescriptor *field, const void *at)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
    case PROTOBUF_C_TYPE_SFIXED32:
        return json_integer(*(const int32_t *)at);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        return json_integer(*(const uint32_t *)at);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
        return json_sprintf("%" PRId64, *(const int64_t *)at);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return json_sprintf("%" PRIu64, *(const uint64_t *)at);
    case PROTOBUF_C_TYPE_FLOAT:
        return from_real(*(const float *)at);
    case PROTOBUF_C_TYPE_DOUBLE:
        return from_real(*(const double *)at);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(*(const protobuf_c_boolean *)at);
    case PROTOBUF_C_TYPE_ENUM:
        return from_enum(field->descriptor, *(const int *)at);
    case PROTOBUF_C_TYPE_STRING:
        return json_string(*(char *const *)at != NULL ? *(char *const *)at : "");
    case PROTOBUF_C_TYPE_BYTES:
        return from_bytes(at);
    default:
        return from_message(*(ProtobufCMessage *const *)at);
    }
}

static json_t *from_array(const ProtobufCFieldDescriptor *field, const char *items, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(array,
                                  from_value(field, items + i * message_field_size(field))) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static json_t *from_message(const ProtobufCMessage *message)
{
    json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *at = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        json_t *value;
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            value = from_array(field, *(char *const *)at, *(const size_t *)quantifier);
        else if (((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
                  *(const uint32_t *)quantifier != field->id) ||
                 (field->type == PROTOBUF_C_TYPE_MESSAGE && *(void *const *)at == NULL))
            continue;
        else
            value = from_value(field, at);
        if (json_object_set_new(object, json_name_of(field).text, value) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static int append(const char *text, size_t size, void *to)
{
    return buffer_append(to, text, size) ? 0 : -1;
}

static bool dump_and_drop(json_t *json, struct buffer *to)
{
    const bool is_dumped = json != NULL && json_dump_callback(json, append, to, JSON_COMPACT) == 0;
    json_decref(json);
    return is_dumped;
}

bool json_encode(const ProtobufCMessage *message, struct buffer *to)
{
    return dump_and_drop(from_message(message), to);
}

bool json_encode_error(const muster_error *error, bool is_nested, struct buffer *to)
{
    json_t *json = json_pack("{ssss}", "code", connect_code_of(error->status)->name, "message",
                             error->message);
    return dump_and_drop(is_nested ? json_pack("{so}", "error", json) : json, to);
}
