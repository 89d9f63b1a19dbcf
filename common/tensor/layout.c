#include "common/tensor/layout.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/tensor/elements.h"

static const char *const type_names[] = {
    [MUSTER_I8] = "I8",   [MUSTER_U8] = "U8",     [MUSTER_I16] = "I16", [MUSTER_U16] = "U16",
    [MUSTER_I32] = "I32", [MUSTER_U32] = "U32",   [MUSTER_I64] = "I64", [MUSTER_U64] = "U64",
    [MUSTER_F16] = "F16", [MUSTER_BF16] = "BF16", [MUSTER_F32] = "F32", [MUSTER_F64] = "F64",
};

const char *layout_type_name(muster_dtype dtype, bool is_boolean)
{
    if (is_boolean && dtype == MUSTER_U8)
        return "BOOL";
    return dtype >= MUSTER_I8 && dtype <= MUSTER_F64 ? type_names[dtype] : "";
}

muster_status layout_init(struct layout *layout, size_t capacity, const char *metadata,
                          muster_error *error)
{
    *layout = (struct layout){.arena = ARENA_INIT(4 * LIMIT_MODEL_HEADER_BYTES)};
    if (capacity > LIMIT_TENSORS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%zu tensors are more than the limit of %d", capacity, LIMIT_TENSORS);
    if (strlen(metadata) > LIMIT_MODEL_METADATA_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the metadata is longer than the limit of %d bytes",
                         LIMIT_MODEL_METADATA_BYTES);
    layout->specs = arena_allocate(&layout->arena, capacity + 1, sizeof(struct tensor_spec *));
    layout->metadata = arena_copy_text(&layout->arena, metadata);
    if (layout->specs == NULL || layout->metadata == NULL)
        return error_no_memory(error);
    layout->capacity = capacity;
    return MUSTER_OK;
}

void layout_fini(struct layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        index_remove(&layout->by_name, layout->specs[i]->name);
    arena_fini(&layout->arena);
    *layout = (struct layout){0};
}

static muster_status copy(struct layout *to, const struct layout *from, bool widens,
                          muster_error *error)
{
    muster_status status = layout_init(to, from->count, from->metadata, error);
    for (size_t i = 0; status == MUSTER_OK && i < from->count; i++) {
        const struct tensor_spec *spec = from->specs[i];
        const bool is_widened = widens && dtype_is_narrow(spec->dtype);
        status = layout_add(to, spec->name,
                            is_widened ? "F32" : layout_type_name(spec->dtype, spec->is_boolean),
                            spec->shape, spec->dimensions, error);
        if (status != MUSTER_OK)
            break;
        to->specs[i]->is_excluded = spec->is_excluded;
        to->specs[i]->is_buffer = spec->is_buffer;
        to->specs[i]->narrow_dtype = is_widened ? spec->dtype : spec->narrow_dtype;
    }
    return status;
}

muster_status layout_copy(struct layout *to, const struct layout *from, muster_error *error)
{
    return copy(to, from, false, error);
}

muster_status layout_widen(struct layout *to, const struct layout *from, muster_error *error)
{
    return copy(to, from, true, error);
}

uint64_t layout_count_buffer_elements(const struct layout *layout)
{
    uint64_t count = 0;
    for (size_t i = 0; i < layout->count; i++)
        count += layout->specs[i]->is_buffer ? layout->specs[i]->count : 0;
    return count;
}

static muster_status measure(const struct layout *layout, const char *type,
                             struct tensor_spec *spec, muster_error *error)
{
    spec->is_boolean = strcmp(type, "BOOL") == 0;
    for (muster_dtype dtype = MUSTER_I8; dtype <= MUSTER_F64; dtype++) {
        if (strcmp(type, layout_type_name(dtype, spec->is_boolean)) == 0)
            spec->dtype = dtype;
    }
    if (spec->dtype == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "its type is \"%.20s\": expected F16, BF16, F32, F64, BOOL, or I or U "
                         "with 8, 16, 32 or 64",
                         type);
    if (spec->dimensions > LIMIT_DIMENSIONS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "its %zu dimensions are more than the limit of %d", spec->dimensions,
                         LIMIT_DIMENSIONS);
    const uint64_t room = ((uint64_t)LIMIT_MODEL_BYTES - layout->bytes) / dtype_size(spec->dtype);
    bool is_too_large = false;
    spec->count = 1;
    for (size_t i = 0; i < spec->dimensions; i++)
        is_too_large |= spec->shape[i] > (uint64_t)LIMIT_MODEL_BYTES ||
                        __builtin_mul_overflow(spec->count, spec->shape[i], &spec->count);
    if (is_too_large || spec->count > room)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "its shape makes the model larger than the limit of 1 TiB");
    return MUSTER_OK;
}

muster_status layout_add(struct layout *layout, const char *name, const char *type,
                         const uint64_t *shape, size_t dimensions, muster_error *error)
{
    if (text_check_name("a tensor's name", name, LIMIT_TENSOR_NAME_BYTES, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (name[0] == '\0' || strcmp(name, "__metadata__") == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "a tensor cannot be named \"%s\"", name);
    if (layout_find(layout, name) != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "tensor \"%s\" is there twice", name);
    struct tensor_spec measured = {.position = layout->count,
                                   .dimensions = dimensions,
                                   .shape = shape,
                                   .first = layout->elements,
                                   .offset = layout->bytes};
    if (measure(layout, type, &measured, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "tensor \"%s\"", name);

    const size_t name_size = strlen(name) + 1;
    struct tensor_spec *spec = arena_allocate(&layout->arena, 1, sizeof *spec + name_size);
    uint64_t *own_shape = arena_allocate(&layout->arena, dimensions + 1, sizeof *own_shape);
    if (spec == NULL || own_shape == NULL || layout->count == layout->capacity)
        return error_no_memory(error);
    *spec = measured;
    for (size_t i = 0; i < dimensions; i++)
        own_shape[i] = shape[i];
    spec->shape = own_shape;
    memcpy(spec->name, name, name_size);
    if (!index_add(&layout->by_name, spec->name))
        return error_no_memory(error);
    layout->specs[layout->count++] = spec;
    layout->elements += spec->count;
    layout->bytes += tensor_spec_bytes(spec);
    return MUSTER_OK;
}

struct tensor_spec *layout_find(const struct layout *layout, const char *name)
{
    return INDEX_FIND(&layout->by_name, name, struct tensor_spec, name);
}

struct shape_text {
    char text[120];
};

static struct shape_text spell_shape(const struct tensor_spec *spec)
{
    struct shape_text out = {""};
    for (size_t i = 0; i < spec->dimensions; i++)
        text_append(out.text, sizeof out.text, "%s%" PRIu64, i > 0 ? ", " : "", spec->shape[i]);
    return out;
}

muster_status layout_check_part(const struct layout *whole, const struct layout *part,
                                muster_error *error)
{
    for (size_t i = 0; i < part->count; i++) {
        const struct tensor_spec *given = part->specs[i];
        const struct tensor_spec *wanted = layout_find(whole, given->name);
        if (wanted == NULL)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "the model has no tensor \"%s\"",
                             given->name);
        const muster_dtype own = wanted->narrow_dtype != 0 ? wanted->narrow_dtype : wanted->dtype;
        if (given->dtype != own && !(given->dtype == MUSTER_F32 && dtype_is_narrow(own)))
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "tensor \"%s\" has type %s, but the model's has %s", given->name,
                             layout_type_name(given->dtype, given->is_boolean),
                             layout_type_name(own, wanted->is_boolean));
        if (given->dimensions != wanted->dimensions ||
            memcmp(given->shape, wanted->shape, given->dimensions * sizeof(uint64_t)) != 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "tensor \"%s\" has shape [%s], but the model's has [%s]", given->name,
                             spell_shape(given).text, spell_shape(wanted).text);
    }
    return MUSTER_OK;
}

muster_status tensor_spec_check(const struct tensor_spec *spec, muster_dtype kept_as,
                                uint64_t first, const void *piece, size_t count,
                                muster_error *error)
{
    size_t index = elements_find_flaw(spec->dtype, piece, count);
    if (index < count)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT, "element %" PRIu64 " of tensor \"%s\" is %s",
            first + index, spec->name,
            elements_name_flaw(spec->dtype, (const char *)piece + index * dtype_size(spec->dtype)));
    if (spec->dtype == MUSTER_F32 && dtype_is_narrow(kept_as))
        index = elements_find_overflow(kept_as, piece, count);
    return index == count ? MUSTER_OK
                          : error_set(error, MUSTER_INVALID_ARGUMENT,
                                      "element %" PRIu64 " of tensor \"%s\" is too large for %s",
                                      first + index, spec->name, layout_type_name(kept_as, false));
}
