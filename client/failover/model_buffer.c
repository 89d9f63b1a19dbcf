#include "client/failover/model_buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/tensor/safetensors.h"

enum {
    ALIGNMENT_BYTES = 64,
    HUGE_PAGE_BYTES = 2 * MIB
};

struct model_buffer *model_buffer_new(void)
{
    struct model_buffer *model_buffer = calloc(1, sizeof *model_buffer);
    if (model_buffer != NULL) {
        model_buffer->model =
            (muster_model){.metadata = "", .name = "", .hyperparameters = "", .terms = ""};
        model_buffer->arena = ARENA_INIT(LIMIT_REPLY_BYTES);
    }
    return model_buffer;
}

void model_buffer_free(struct model_buffer *model_buffer)
{
    if (model_buffer == NULL)
        return;
    free(model_buffer->elements);
    layout_fini(&model_buffer->layout);
    arena_fini(&model_buffer->arena);
    free(model_buffer);
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

muster_status model_buffer_allocate(struct model_buffer *model_buffer, muster_error *error)
{
    const struct layout *layout = &model_buffer->layout;
    const size_t size = layout->bytes + (layout->count + 1) * ALIGNMENT_BYTES;
    /* Use huge pages for a large model, since faulting in small ones would take longer than the
     * download. */
    const size_t unit = size >= 2 * HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : ALIGNMENT_BYTES;
    muster_tensor *tensors =
        arena_allocate(&model_buffer->arena, layout->count + 1, sizeof *tensors);
    model_buffer->elements = aligned_alloc(unit, round_up(size, unit));
    if (tensors == NULL || model_buffer->elements == NULL)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "there is no memory for a model of %" PRIu64 " bytes", layout->bytes);
    if (unit == HUGE_PAGE_BYTES)
        madvise(model_buffer->elements, round_up(size, unit), MADV_HUGEPAGE);
    uint8_t *place = model_buffer->elements;
    for (size_t i = 0; i < layout->count; i++) {
        const struct tensor_spec *spec = layout->specs[i];
        tensors[i] = (muster_tensor){.name = spec->name,
                                     .dtype = spec->dtype,
                                     .dimensions = spec->dimensions,
                                     .shape = spec->shape,
                                     .data = place,
                                     .count = spec->count,
                                     .is_boolean = spec->is_boolean,
                                     .is_excluded = spec->is_excluded};
        place += round_up(tensor_spec_bytes(spec), ALIGNMENT_BYTES);
    }
    model_buffer->model.tensors = tensors;
    model_buffer->model.count = layout->count;
    model_buffer->model.metadata = layout->metadata;
    return MUSTER_OK;
}

static muster_status read_file(int fd, struct model_buffer *model_buffer, muster_error *error)
{
    uint64_t start;
    muster_status status = safetensors_read_header(fd, &model_buffer->layout, &start, error);
    if (status == MUSTER_OK)
        status = model_buffer_allocate(model_buffer, error);
    for (size_t i = 0; status == MUSTER_OK && i < model_buffer->model.count; i++) {
        const struct tensor_spec *spec = model_buffer->layout.specs[i];
        status = file_read_at(fd, model_buffer->model.tensors[i].data, tensor_spec_bytes(spec),
                              start + spec->offset, error);
    }
    return status;
}

muster_status model_buffer_load(const char *path, struct model_buffer **out, muster_error *error)
{
    *out = NULL;
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_system(error, MUSTER_NOT_FOUND, errno, "read %s", path);
    struct model_buffer *model_buffer = model_buffer_new();
    const muster_status status =
        model_buffer != NULL ? read_file(fd, model_buffer, error) : error_no_memory(error);
    close(fd);
    if (status != MUSTER_OK) {
        model_buffer_free(model_buffer);
        return error_wrap(error, status, "%s", path);
    }
    *out = model_buffer;
    return MUSTER_OK;
}

static muster_status describe(const muster_tensor *tensor, struct layout *out, muster_error *error)
{
    if (tensor->name == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "tensor %zu has no name", out->count);
    const char *type = layout_type_name(tensor->dtype, tensor->is_boolean != 0);
    if (type[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "tensor \"%.200s\" has dtype %d, which a model cannot hold", tensor->name,
                         tensor->dtype);
    if (tensor->shape == NULL && tensor->dimensions > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the shape of tensor \"%.200s\" is NULL",
                         tensor->name);
    const muster_status status =
        layout_add(out, tensor->name, type, tensor->shape, tensor->dimensions, error);
    if (status == MUSTER_OK && tensor->data == NULL && out->specs[out->count - 1]->count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the data of tensor \"%s\" is NULL",
                         tensor->name);
    return status;
}

muster_status model_buffer_describe(const muster_tensor *tensors, size_t count,
                                    const char *metadata, struct layout *out, muster_error *error)
{
    if (tensors == NULL && count > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the tensors are NULL");
    muster_status status = layout_init(out, count, metadata, error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++)
        status = describe(&tensors[i], out, error);
    return status;
}

static muster_status write_file(int fd, const muster_tensor *tensors, const struct layout *layout,
                                muster_error *error)
{
    struct buffer header = {0};
    muster_status status = safetensors_write_header(layout, &header, error);
    if (status == MUSTER_OK)
        status = file_write_at(fd, buffer_data(&header), buffer_size(&header), 0, error);
    for (size_t i = 0; status == MUSTER_OK && i < layout->count; i++)
        status = file_write_at(fd, tensors[i].data, tensor_spec_bytes(layout->specs[i]),
                               buffer_size(&header) + layout->specs[i]->offset, error);
    buffer_fini(&header);
    return status;
}

static muster_status replace_file(const char *path, const muster_tensor *tensors,
                                  const struct layout *layout, muster_error *error)
{
    char suffix[13];
    struct path draft = {""};
    if (!random_hex(suffix, sizeof suffix - 1) ||
        !text_append(draft.text, sizeof draft.text, "%s.%s", path, suffix))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the path is too long");
    const int fd = open(draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create it");
    muster_status status = write_file(fd, tensors, layout, error);
    if (status == MUSTER_OK)
        status = file_commit(fd, draft.text, path, error);
    if (status != MUSTER_OK)
        unlink(draft.text);
    close(fd);
    return status;
}

muster_status model_buffer_save(const char *path, const muster_tensor *tensors, size_t count,
                                const char *metadata, muster_error *error)
{
    struct layout layout = {0};
    muster_status status = model_buffer_describe(tensors, count, metadata, &layout, error);
    if (status == MUSTER_OK)
        status = replace_file(path, tensors, &layout, error);
    layout_fini(&layout);
    return status == MUSTER_OK ? status : error_wrap(error, status, "save %.200s", path);
}
