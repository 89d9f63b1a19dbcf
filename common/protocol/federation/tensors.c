#include "common/protocol/federation/tensors.h"

#include "common/tensor/elements.h"

Muster__V1__Tensor **tensors_of_layout(const struct layout *layout, struct arena *arena)
{
    Muster__V1__Tensor **pointers =
        arena_allocate(arena, layout->count + 1, sizeof(Muster__V1__Tensor *));
    Muster__V1__Tensor *tensors = arena_allocate(arena, layout->count + 1, sizeof *tensors);
    if (pointers == NULL || tensors == NULL)
        return NULL;
    for (size_t i = 0; i < layout->count; i++) {
        struct tensor_spec *spec = layout->specs[i];
        Muster__V1__Tensor *tensor = pointers[i] = &tensors[i];
        muster__v1__tensor__init(tensor);
        tensor->name = spec->name;
        tensor->dtype = (char *)layout_type_name(spec->dtype, spec->is_boolean);
        tensor->shape = (uint64_t *)spec->shape;
        tensor->n_shape = spec->dimensions;
        tensor->is_excluded = spec->is_excluded;
        tensor->is_buffer = spec->is_buffer;
    }
    return pointers;
}

static muster_status add(struct layout *out, const Muster__V1__Tensor *tensor,
                         const struct layout *known, muster_error *error)
{
    if (known == NULL || tensor->dtype[0] != '\0')
        return layout_add(out, tensor->name, tensor->dtype, tensor->shape, tensor->n_shape, error);
    const struct tensor_spec *spec = layout_find(known, tensor->name);
    if (spec == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the model has no tensor \"%.200s\"",
                         tensor->name);
    const bool has_shape = tensor->n_shape > 0;
    const bool is_widened = dtype_is_narrow(spec->dtype) && tensor->n_values > 0;
    return layout_add(out, spec->name,
                      is_widened ? "F32" : layout_type_name(spec->dtype, spec->is_boolean),
                      has_shape ? tensor->shape : spec->shape,
                      has_shape ? tensor->n_shape : spec->dimensions, error);
}

muster_status tensors_to_layout(Muster__V1__Tensor *const *tensors, size_t count,
                                const char *metadata, const struct layout *known,
                                struct layout *out, muster_error *error)
{
    muster_status status = layout_init(out, count, metadata, error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++) {
        status = add(out, tensors[i], known, error);
        if (status != MUSTER_OK)
            break;
        out->specs[i]->is_excluded = tensors[i]->is_excluded;
        out->specs[i]->is_buffer = tensors[i]->is_buffer && !tensors[i]->is_excluded;
    }
    return status;
}
