#include "common/tensor/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/limits.h"

#define METADATA_KEY "__metadata__"

enum {
    LENGTH_BYTES = 8
};

struct entry {
    const char *name;
    const char *type;
    json_t *shape;
    json_int_t begin;
    json_int_t end;
};

static int compare_places(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

static muster_status add_entry(struct layout *layout, const struct entry *entry,
                               muster_error *error)
{
    uint64_t shape[LIMIT_DIMENSIONS];
    const size_t dimensions = json_array_size(entry->shape);
    bool is_sound = json_is_array(entry->shape);
    for (size_t i = 0; i < MIN(dimensions, COUNT_OF(shape)); i++) {
        const json_t *extent = json_array_get(entry->shape, i);
        is_sound &= json_is_integer(extent) && json_integer_value(extent) >= 0;
        shape[i] = (uint64_t)json_integer_value(extent);
    }
    if (!is_sound)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the shape of tensor \"%.200s\" is not a list of sizes", entry->name);
    const uint64_t begin = layout->bytes;
    const muster_status status =
        layout_add(layout, entry->name, entry->type, shape, dimensions, error);
    if (status == MUSTER_OK &&
        ((uint64_t)entry->begin != begin || (uint64_t)entry->end != layout->bytes))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "tensor \"%s\" has the offsets %lld and %lld, but its place and shape "
                         "need %" PRIu64 " and %" PRIu64,
                         entry->name, entry->begin, entry->end, begin, layout->bytes);
    return status;
}

static bool is_map_of_texts(json_t *metadata)
{
    const char *key;
    json_t *value;
    bool is_sound = json_is_object(metadata);
    json_object_foreach (metadata, key, value)
        is_sound &= json_is_string(value);
    return is_sound;
}

static muster_status begin_layout(json_t *header, struct layout *layout, muster_error *error)
{
    json_t *metadata = json_object_get(header, METADATA_KEY);
    const bool has_metadata = metadata != NULL && !json_is_null(metadata);
    if (has_metadata && !is_map_of_texts(metadata))
        return error_set(error, MUSTER_INVALID_ARGUMENT, METADATA_KEY " is not a map of texts");
    char *text = has_metadata ? json_dumps(metadata, JSON_COMPACT) : strdup("");
    json_object_del(header, METADATA_KEY);
    const muster_status status = text != NULL
                                     ? layout_init(layout, json_object_size(header), text, error)
                                     : error_no_memory(error);
    free(text);
    return status;
}

static muster_status read_entries(json_t *header, struct layout *layout, muster_error *error)
{
    muster_status status = begin_layout(header, layout, error);
    if (status != MUSTER_OK)
        return status;
    struct entry *entries = calloc(layout->capacity + 1, sizeof *entries);
    if (entries == NULL)
        return error_no_memory(error);
    size_t count = 0;
    const char *name;
    json_t *value;
    json_object_foreach (header, name, value) {
        struct entry *entry = &entries[count++];
        entry->name = name;
        if (json_unpack(value, "{s:s, s:o, s:[II!]}", "dtype", &entry->type, "shape", &entry->shape,
                        "data_offsets", &entry->begin, &entry->end) != 0)
            status =
                error_set(error, MUSTER_INVALID_ARGUMENT,
                          "tensor \"%.200s\" needs a dtype, a shape and two data_offsets", name);
    }
    qsort(entries, count, sizeof *entries, compare_places);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++)
        status = add_entry(layout, &entries[i], error);
    free(entries);
    return status;
}

static muster_status read_json(int fd, size_t size, struct layout *layout, muster_error *error)
{
    char *text = malloc(size + 1);
    if (text == NULL)
        return error_no_memory(error);
    muster_status status = file_read_at(fd, text, size, LENGTH_BYTES, error);
    json_error_t flaw;
    json_t *header =
        status == MUSTER_OK ? json_loadb(text, size, JSON_REJECT_DUPLICATES, &flaw) : NULL;
    if (status == MUSTER_OK)
        status = json_is_object(header)
                     ? read_entries(header, layout, error)
                     : error_set(error, MUSTER_INVALID_ARGUMENT,
                                 "its header is not that of a safetensors file: %s",
                                 header != NULL ? "it is not an object" : flaw.text);
    json_decref(header);
    free(text);
    return status;
}

muster_status safetensors_read_header(int fd, struct layout *layout, uint64_t *data_offset,
                                      muster_error *error)
{
    struct stat facts;
    uint64_t length = 0;
    *layout = (struct layout){0};
    if (fstat(fd, &facts) != 0)
        return error_system(error, MUSTER_UNAVAILABLE, errno, "read it");
    if (!S_ISREG(facts.st_mode))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "it is not a regular file");
    const uint64_t size = (uint64_t)facts.st_size;
    const bool has_length = file_read_at(fd, &length, sizeof length, 0, NULL) == MUSTER_OK;
    length = le64toh(length);
    if (!has_length || length > size - LENGTH_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "it is not a safetensors file, or it was cut short");
    if (length > LIMIT_MODEL_HEADER_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "its header of %" PRIu64 " bytes is larger than the limit of %d", length,
                         LIMIT_MODEL_HEADER_BYTES);
    *data_offset = LENGTH_BYTES + length;
    const muster_status status = read_json(fd, (size_t)length, layout, error);
    if (status == MUSTER_OK && size - *data_offset != layout->bytes)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "its tensors take %" PRIu64 " bytes, but it has %" PRIu64 " for them",
                         layout->bytes, size - *data_offset);
    return status;
}

static json_t *describe(const struct tensor_spec *spec)
{
    json_t *shape = json_array();
    for (size_t i = 0; i < spec->dimensions; i++) {
        if (json_array_append_new(shape, json_integer((json_int_t)spec->shape[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    const uint64_t end = spec->offset + tensor_spec_bytes(spec);
    return json_pack("{s:s, s:o, s:[II]}", "dtype", layout_type_name(spec->dtype, spec->is_boolean),
                     "shape", shape, "data_offsets", (json_int_t)spec->offset, (json_int_t)end);
}

muster_status safetensors_write_header(const struct layout *layout, struct buffer *to,
                                       muster_error *error)
{
    json_t *metadata = json_loads(layout->metadata, 0, NULL);
    if (layout->metadata[0] != '\0' && !is_map_of_texts(metadata)) {
        json_decref(metadata);
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the metadata is not a JSON object whose values are texts");
    }
    json_t *header = json_pack("{s:o*}", METADATA_KEY, metadata);
    bool is_whole = header != NULL;
    for (size_t i = 0; is_whole && i < layout->count; i++)
        is_whole =
            json_object_set_new(header, layout->specs[i]->name, describe(layout->specs[i])) == 0;
    char *text = is_whole ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (text == NULL)
        return error_no_memory(error);

    /* Spaces align the elements, for readers that map the file. */
    const size_t size = strlen(text);
    const size_t padding = -size % LENGTH_BYTES;
    const uint64_t length = htole64(size + padding);
    is_whole = buffer_append(to, &length, sizeof length) && buffer_append(to, text, size) &&
               buffer_append(to, "        ", padding);
    free(text);
    return is_whole ? MUSTER_OK : error_no_memory(error);
}
