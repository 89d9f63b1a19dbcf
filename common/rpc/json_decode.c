#include "common/rpc/json_decode.h"

#include <float.h>
#include <jansson.h>
#include <math.h>
#include <openssl/evp.h>
#include <string.h>

#include "common/base/text.h"
#include "common/rpc/json_encode.h"

struct decoder {
    struct arena *arena;
    char path[256]; /* The path of the value being read, such as "calls[2].count". */
    int depth;
    muster_error *error;
};

static muster_status refuse(struct decoder *decoder, const json_t *json, const char *expected)
{
    char *found = json_dumps(json, JSON_ENCODE_ANY | JSON_COMPACT);
    error_set(decoder->error, MUSTER_INVALID_ARGUMENT, "field \"%s\" must be %s, not %.80s",
              decoder->path, expected, found != NULL ? found : "that");
    free(found);
    return MUSTER_INVALID_ARGUMENT;
}

/* Numbers may also come as strings. Jansson reads those, so that the locale does not matter. */
static json_t *number_from_string(const json_t *json)
{
    return json_is_string(json) ? json_loads(json_string_value(json), JSON_DECODE_ANY, NULL) : NULL;
}

/* An integer as sign and magnitude, which covers both 64-bit types. */
struct integer {
    bool is_negative;
    uint64_t magnitude;
};

static bool integer_from_number(const json_t *json, struct integer *out)
{
    /* A double beyond 2^53 may not be the number that was written. */
    const double real = json_real_value(json);
    if (!json_is_integer(json) &&
        !(json_is_real(json) && real == floor(real) && fabs(real) < 0x1p53))
        return false;
    const int64_t value = json_is_integer(json) ? json_integer_value(json) : (int64_t)real;
    *out = (struct integer){value < 0, value < 0 ? 0 - (uint64_t)value : (uint64_t)value};
    return true;
}

static bool read_integer(const json_t *json, struct integer *out)
{
    const char *text = json_string_value(json);
    if (text == NULL)
        return integer_from_number(json, out);

    if (text[0] != '\0' && text[strspn(text, "0123456789")] == '\0') {
        *out = (struct integer){0};
        for (; *text != '\0'; text++) {
            if (__builtin_mul_overflow(out->magnitude, 10, &out->magnitude) ||
                __builtin_add_overflow(out->magnitude, *text - '0', &out->magnitude))
                return false;
        }
        return true;
    }
    json_t *number = number_from_string(json);
    const bool is_read = integer_from_number(number, out);
    json_decref(number);
    return is_read;
}

static muster_status to_integer(struct decoder *decoder, const json_t *json, size_t size,
                                bool is_signed, void *at)
{
    struct integer integer = {0};
    const bool is_read = read_integer(json, &integer);
    const uint64_t most = (size == 4 ? UINT32_MAX : UINT64_MAX) >> is_signed;
    if (!is_read || (integer.is_negative && !is_signed) ||
        integer.magnitude - integer.is_negative > most) {
        char expected[64] = "";
        text_append(expected, sizeof expected, "a whole number that fits %s %zu bits",
                    is_signed ? "signed" : "unsigned", 8 * size);
        return refuse(decoder, json, expected);
    }
    const uint64_t bits = integer.is_negative ? 0 - integer.magnitude : integer.magnitude;
    if (size == 4)
        *(uint32_t *)at = (uint32_t)bits;
    else
        *(uint64_t *)at = bits;
    return MUSTER_OK;
}

static bool read_real(const json_t *json, double *out)
{
    const char *text = json_is_string(json) ? json_string_value(json) : "";
    if (strcmp(text, "NaN") == 0) {
        *out = NAN;
        return true;
    }
    if (strcmp(text + (text[0] == '-'), "Infinity") == 0) {
        *out = text[0] == '-' ? -INFINITY : INFINITY;
        return true;
    }
    json_t *quoted = number_from_string(json);
    const json_t *number = quoted != NULL ? quoted : json;
    const bool is_number = json_is_number(number);
    *out = json_number_value(number);
    json_decref(quoted);
    return is_number;
}

static muster_status to_real(struct decoder *decoder, const json_t *json, size_t size, void *at)
{
    double value;
    if (!read_real(json, &value))
        return refuse(decoder, json, "a number");
    if (size == sizeof(double))
        *(double *)at = value;
    else if (isfinite(value) && isinf((float)value))
        return refuse(decoder, json, "a number that fits a float");
    else
        *(float *)at = (float)value;
    return MUSTER_OK;
}

static muster_status to_enum(struct decoder *decoder, const json_t *json,
                             const ProtobufCEnumDescriptor *type, int *at)
{
    if (json_is_number(json))
        return to_integer(decoder, json, sizeof *at, true, at);

    char expected[320] = "one of";
    for (unsigned i = 0; i < type->n_values; i++) {
        if (json_is_string(json) && strcmp(json_string_value(json), type->values[i].name) == 0) {
            *at = type->values[i].value;
            return MUSTER_OK;
        }
        text_append(expected, sizeof expected, "%s %s", i > 0 ? "," : "", type->values[i].name);
    }
    return refuse(decoder, json, expected);
}

/* Accepts either base64 alphabet, padded or not, by first converting to the one form that OpenSSL
 * reads. */
static muster_status to_bytes(struct decoder *decoder, const json_t *json, ProtobufCBinaryData *at)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_";
    const char *text = json_string_value(json);
    const size_t length = text != NULL ? strspn(text, alphabet) : 0;
    if (text == NULL || length % 4 == 1 || text[length + strspn(text + length, "=")] != '\0')
        return refuse(decoder, json, "a base64 string");

    const size_t padded = (length + 3) / 4 * 4;
    uint8_t *standard = arena_allocate(decoder->arena, 1, padded + 1);
    at->data = arena_allocate(decoder->arena, 1, padded + 1);
    if (standard == NULL || at->data == NULL)
        return error_no_memory(decoder->error);
    memset(standard, 'A', padded);
    for (size_t i = 0; i < length; i++)
        standard[i] = text[i] == '-' ? '+' : text[i] == '_' ? '/' : (uint8_t)text[i];
    EVP_DecodeBlock(at->data, standard, (int)padded);
    at->len = length * 3 / 4;
    return MUSTER_OK;
}

static muster_status to_message(struct decoder *decoder, json_t *json,
                                const ProtobufCMessageDescriptor *type, ProtobufCMessage **out);

static muster_status to_value(struct decoder *decoder, json_t *json,
                              const ProtobufCFieldDescriptor *field, void *at)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        return to_integer(decoder, json, message_field_size(field), false, at);
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_DOUBLE:
        return to_real(decoder, json, message_field_size(field), at);
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)at = json_is_true(json);
        return json_is_boolean(json) ? MUSTER_OK : refuse(decoder, json, "true or false");
    case PROTOBUF_C_TYPE_ENUM:
        return to_enum(decoder, json, field->descriptor, at);
    case PROTOBUF_C_TYPE_STRING:
        if (!json_is_string(json))
            return refuse(decoder, json, "a string");
        *(char **)at = arena_copy_text(decoder->arena, json_string_value(json));
        return *(char **)at != NULL ? MUSTER_OK : error_no_memory(decoder->error);
    case PROTOBUF_C_TYPE_BYTES:
        return to_bytes(decoder, json, at);
    case PROTOBUF_C_TYPE_MESSAGE:
        return to_message(decoder, json, field->descriptor, at);
    default:
        return to_integer(decoder, json, message_field_size(field), true, at);
    }
}

static muster_status to_array(struct decoder *decoder, json_t *json,
                              const ProtobufCFieldDescriptor *field, char **items, size_t *count)
{
    if (!json_is_array(json))
        return refuse(decoder, json, "an array");
    *count = json_array_size(json);
    *items = arena_allocate(decoder->arena, *count, message_field_size(field));
    if (*items == NULL)
        return error_no_memory(decoder->error);

    const size_t path_length = strlen(decoder->path);
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < *count; i++) {
        text_append(decoder->path, sizeof decoder->path, "[%zu]", i);
        status = to_value(decoder, json_array_get(json, i), field,
                          *items + i * message_field_size(field));
        decoder->path[path_length] = '\0';
    }
    return status;
}

static muster_status to_field(struct decoder *decoder, json_t *json,
                              const ProtobufCFieldDescriptor *field, ProtobufCMessage *message)
{
    void *at = (char *)message + field->offset;
    void *quantifier = (char *)message + field->quantifier_offset;
    if (json_is_null(json))
        return MUSTER_OK;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return to_array(decoder, json, field, at, quantifier);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        uint32_t *chosen = quantifier;
        if (*chosen != 0)
            return error_set(
                decoder->error, MUSTER_INVALID_ARGUMENT,
                "field \"%s\" cannot be given together with \"%s\"", decoder->path,
                json_name_of(protobuf_c_message_descriptor_get_field(message->descriptor, *chosen))
                    .text);
        *chosen = field->id;
    }
    return to_value(decoder, json, field, at);
}

static muster_status find_field(struct decoder *decoder, const json_t *object, const char *key,
                                const ProtobufCMessageDescriptor *type,
                                const ProtobufCFieldDescriptor **out)
{
    for (unsigned i = 0; i < type->n_fields; i++) {
        *out = &type->fields[i];
        if (strcmp(key, (*out)->name) == 0)
            return MUSTER_OK;
        if (strcmp(key, json_name_of(*out).text) != 0)
            continue;
        if (json_object_get(object, (*out)->name) != NULL)
            return error_set(decoder->error, MUSTER_INVALID_ARGUMENT,
                             "field \"%s\" is also given as \"%s\"", decoder->path, (*out)->name);
        return MUSTER_OK;
    }
    error_set(decoder->error, MUSTER_INVALID_ARGUMENT, "unknown field \"%.80s\": %s has%s",
              decoder->path, type->name, type->n_fields == 0 ? " no fields" : "");
    for (unsigned i = 0; i < type->n_fields; i++)
        error_append(decoder->error, "%s %s", i > 0 ? "," : "",
                     json_name_of(&type->fields[i]).text);
    return MUSTER_INVALID_ARGUMENT;
}

static muster_status to_message(struct decoder *decoder, json_t *json,
                                const ProtobufCMessageDescriptor *type, ProtobufCMessage **out)
{
    if (!json_is_object(json))
        return refuse(decoder, json, "an object");
    if (decoder->depth == LIMIT_MESSAGE_DEPTH)
        return error_set(decoder->error, MUSTER_RESOURCE_EXHAUSTED,
                         "the message is nested deeper than the limit of %d", LIMIT_MESSAGE_DEPTH);
    *out = message_new(type, decoder->arena);
    if (*out == NULL)
        return error_no_memory(decoder->error);

    const size_t path_length = strlen(decoder->path);
    muster_status status = MUSTER_OK;
    decoder->depth++;
    for (void *pair = json_object_iter(json); status == MUSTER_OK && pair != NULL;
         pair = json_object_iter_next(json, pair)) {
        const char *key = json_object_iter_key(pair);
        const ProtobufCFieldDescriptor *field;
        text_append(decoder->path, sizeof decoder->path, "%s%s", path_length > 0 ? "." : "", key);
        status = find_field(decoder, json, key, type, &field);
        if (status == MUSTER_OK)
            status = to_field(decoder, json_object_iter_value(pair), field, *out);
        decoder->path[path_length] = '\0';
    }
    decoder->depth--;
    return status;
}

muster_status json_decode(const ProtobufCMessageDescriptor *type, const uint8_t *text, size_t size,
                          struct arena *arena, ProtobufCMessage **out, muster_error *error)
{
    const size_t skipped = text_bom_size(text, size);
    json_error_t problem = {0};
    json_t *json = size == skipped ? json_object()
                                   : json_loadb((const char *)text + skipped, size - skipped,
                                                JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    if (json == NULL)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT, "cannot parse the JSON at line %d, column %d: %s",
            problem.line, problem.column,
            json_error_code(&problem) == json_error_null_character ? "a string holds \\u0000"
                                                                   : problem.text);

    struct decoder decoder = {.arena = arena, .error = error};
    const muster_status status =
        json_is_object(json)
            ? to_message(&decoder, json, type, out)
            : error_set(error, MUSTER_INVALID_ARGUMENT, "the JSON must be an object: {...}");
    json_decref(json);
    return status;
}
