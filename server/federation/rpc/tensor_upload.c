#include "server/federation/rpc/tensor_upload.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/protocol/federation/tensors.h"
#include "common/tensor/elements.h"

static muster_status scan(struct tensor_upload *incoming, const uint8_t *data, size_t size,
                          muster_error *error)
{
    muster_status status = MUSTER_OK;
    for (size_t done = 0, step; status == MUSTER_OK && done < size; done += step) {
        const struct tensor_spec *spec = incoming->draft->layout.specs[incoming->position];
        const uint64_t within = incoming->received_bytes + done - spec->offset;
        const size_t width = dtype_size(spec->dtype);
        const size_t begun = within % width;
        step = MIN(size - done, tensor_spec_bytes(spec) - within);
        if (step == 0) {
            incoming->position++;
        } else if (spec->is_excluded) {
            continue;
        } else if (begun > 0 || step < width) {
            step = MIN(step, width - begun);
            memcpy(incoming->element + begun, data + done, step);
            status = tensor_spec_check(spec, spec->narrow_dtype, within / width, incoming->element,
                                       (begun + step) / width, error);
        } else {
            step -= step % width;
            status = tensor_spec_check(spec, spec->narrow_dtype, within / width, data + done,
                                       step / width, error);
        }
    }
    return status;
}

muster_status tensor_upload_add(struct tensor_upload *incoming, const uint8_t *data, size_t size,
                                muster_error *error)
{
    const uint64_t whole_bytes = incoming->draft->layout.bytes;
    if (size > whole_bytes - incoming->received_bytes)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "there is more data than the tensors' %" PRIu64 " bytes", whole_bytes);
    muster_status status = incoming->is_scanned ? scan(incoming, data, size, error) : MUSTER_OK;
    if (status == MUSTER_OK)
        status = model_write_bytes(incoming->draft, incoming->received_bytes, data, size, error);
    incoming->received_bytes += size;
    return status;
}

muster_status tensor_upload_check_whole(const struct tensor_upload *incoming, muster_error *error)
{
    if (incoming->received_bytes == incoming->draft->layout.bytes)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "the data ends after %" PRIu64 " of the tensors' %" PRIu64 " bytes",
                     incoming->received_bytes, incoming->draft->layout.bytes);
}

static muster_status add_values(struct tensor_upload *incoming, const struct tensor_spec *spec,
                                const Muster__V1__Tensor *tensor, muster_error *error)
{
    enum {
        STEP = 512
    };
    muster_status status = MUSTER_OK;
    for (size_t done = 0; status == MUSTER_OK && done < spec->count; done += STEP) {
        const size_t count = MIN(spec->count - done, STEP);
        const double *values = tensor->values + done;
        uint8_t narrow[STEP * sizeof(double)];
        double again[STEP];
        elements_narrow(spec->dtype, values, narrow, count);
        elements_widen(spec->dtype, narrow, again, count);
        for (size_t i = 0; !dtype_is_floating(spec->dtype) && i < count; i++) {
            if (again[i] != values[i])
                return error_set(error, MUSTER_INVALID_ARGUMENT,
                                 "element %zu of tensor \"%s\" is %g, which is no %s", done + i,
                                 spec->name, values[i],
                                 layout_type_name(spec->dtype, spec->is_boolean));
        }
        status = tensor_upload_add(incoming, narrow, count * dtype_size(spec->dtype), error);
    }
    return status;
}

static muster_status check_values(const struct layout *layout,
                                  const struct tensor_upload_head *head, muster_error *error)
{
    if (head->has_values && layout->elements > LIMIT_INLINE_ELEMENTS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the tensors have %" PRIu64
                         " elements, and values are for up to %d; use Upload",
                         layout->elements, LIMIT_INLINE_ELEMENTS);
    for (size_t i = 0; i < head->count; i++) {
        const uint64_t expected = head->has_values ? layout->specs[i]->count : 0;
        if (head->tensors[i]->n_values != expected)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "tensor \"%s\" has %zu values: expected %" PRIu64 "%s",
                             layout->specs[i]->name, head->tensors[i]->n_values, expected,
                             head->has_values ? "" : ", since the data follows");
    }
    return MUSTER_OK;
}

static muster_status read_layout(const struct tensor_upload_head *head, struct layout *out,
                                 muster_error *error)
{
    if (head->count == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "there are no tensors");
    muster_status status =
        tensors_to_layout(head->tensors, head->count, head->metadata, head->whole, out, error);
    if (status == MUSTER_OK && head->whole != NULL)
        status = layout_check_part(head->whole, out, error);
    for (size_t i = 0; status == MUSTER_OK && i < out->count; i++) {
        struct tensor_spec *spec = out->specs[i];
        const struct tensor_spec *own =
            head->whole != NULL ? layout_find(head->whole, spec->name) : NULL;
        spec->is_excluded = own != NULL && own->is_excluded;
        spec->narrow_dtype = own != NULL && own->dtype != spec->dtype ? own->dtype : 0;
    }
    return status == MUSTER_OK ? check_values(out, head, error) : status;
}

muster_status tensor_upload_init(struct tensor_upload *incoming, const struct state_dir *state_dir,
                                 const struct tensor_upload_head *head, muster_error *error)
{
    struct layout layout = {0};
    /* A new model is not scanned here, because its plan decides which tensors may hold any
     * values. */
    *incoming = (struct tensor_upload){.is_scanned = head->whole != NULL};
    muster_status status = read_layout(head, &layout, error);
    if (status == MUSTER_OK)
        status = model_draft(state_dir, &layout, head->whole == NULL, &incoming->draft, error);
    for (size_t i = 0; status == MUSTER_OK && head->has_values && i < head->count; i++)
        status = add_values(incoming, layout.specs[i], head->tensors[i], error);
    layout_fini(&layout);
    return status;
}

void tensor_upload_fini(struct tensor_upload *incoming)
{
    model_release(incoming->draft);
    incoming->draft = NULL;
}
