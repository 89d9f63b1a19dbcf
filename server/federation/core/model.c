#include "server/federation/core/model.h"

#include <errno.h>
#include <fcntl.h>
#include <muster/collectives.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "common/tensor/safetensors.h"

enum {
    PIECE_BYTES = 1 * MIB
};

static struct model *model_new(void)
{
    struct model *model = calloc(1, sizeof *model);
    if (model != NULL) {
        atomic_init(&model->holders, 1);
        model->fd = -1;
    }
    return model;
}

struct model *model_hold(struct model *model)
{
    if (model != NULL)
        atomic_fetch_add(&model->holders, 1);
    return model;
}

void model_release(struct model *model)
{
    if (model == NULL || atomic_fetch_sub(&model->holders, 1) > 1)
        return;
    if (model->draft_path != NULL)
        unlink(model->draft_path);
    if (model->fd >= 0)
        close(model->fd);
    free(model->draft_path);
    layout_fini(&model->layout);
    free(model);
}

static muster_status give(struct model *model, muster_status status, struct model **out)
{
    *out = status == MUSTER_OK ? model : NULL;
    if (status != MUSTER_OK)
        model_release(model);
    return status;
}

muster_status model_open(const char *path, struct model **out, muster_error *error)
{
    struct model *model = model_new();
    if (model == NULL)
        return give(model, error_no_memory(error), out);
    model->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (model->fd < 0)
        return give(model, error_system(error, MUSTER_NOT_FOUND, errno, "read %s", path), out);
    const muster_status status =
        safetensors_read_header(model->fd, &model->layout, &model->data_offset, error);
    return give(model, status == MUSTER_OK ? status : error_wrap(error, status, "%s", path), out);
}

static muster_status create(const struct state_dir *state_dir, bool is_durable, struct model **out,
                            muster_error *error)
{
    struct model *model = model_new();
    if (model == NULL)
        return give(model, error_no_memory(error), out);
    struct path path = path_join(state_dir->directory.text, DRAFT_PREFIX "XXXXXX");
    model->fd = mkostemp(path.text, O_CLOEXEC);
    if (model->fd < 0)
        return give(model,
                    error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create a file in %s",
                                 state_dir->directory.text),
                    out);
    is_durable &= state_dir->is_durable;
    model->draft_path = is_durable ? strdup(path.text) : NULL;
    if (model->draft_path == NULL)
        unlink(path.text);
    return give(model, is_durable && model->draft_path == NULL ? error_no_memory(error) : MUSTER_OK,
                out);
}

muster_status model_draft(const struct state_dir *state_dir, const struct layout *layout,
                          bool is_durable, struct model **out, muster_error *error)
{
    struct model *model = NULL;
    struct buffer header = {0};
    muster_status status = safetensors_write_header(layout, &header, error);
    if (status == MUSTER_OK)
        status = create(state_dir, is_durable, &model, error);
    if (status == MUSTER_OK)
        status = layout_copy(&model->layout, layout, error);
    if (status == MUSTER_OK) {
        model->data_offset = buffer_size(&header);
        status = file_write_at(model->fd, buffer_data(&header), buffer_size(&header), 0, error);
    }
    buffer_fini(&header);
    return give(model, status, out);
}

muster_status model_copy(const struct state_dir *state_dir, const struct model *from,
                         struct model **out, muster_error *error)
{
    struct model *copy;
    muster_status status = model_draft(state_dir, &from->layout, true, &copy, error);
    if (status == MUSTER_OK)
        status = model_copy_range(from, 0, copy, 0, from->layout.bytes, error);
    return give(copy, status, out);
}

muster_status model_name(struct model *model, const char *path, muster_error *error)
{
    if (model->draft_path == NULL)
        return MUSTER_OK;
    const muster_status status = file_commit(model->fd, model->draft_path, path, error);
    if (status == MUSTER_OK) {
        free(model->draft_path);
        model->draft_path = NULL;
    }
    return status;
}

muster_status model_read_bytes(const struct model *model, uint64_t offset, void *to, size_t size,
                               muster_error *error)
{
    return file_read_at(model->fd, to, size, model->data_offset + offset, error);
}

muster_status model_write_bytes(struct model *model, uint64_t offset, const void *from, size_t size,
                                muster_error *error)
{
    return file_write_at(model->fd, from, size, model->data_offset + offset, error);
}

muster_status model_copy_range(const struct model *from, uint64_t from_offset, struct model *to,
                               uint64_t to_offset, uint64_t size, muster_error *error)
{
    void *piece = malloc(PIECE_BYTES);
    muster_status status = piece != NULL ? MUSTER_OK : error_no_memory(error);
    for (uint64_t done = 0; status == MUSTER_OK && done < size; done += PIECE_BYTES) {
        const size_t step = (size_t)MIN(size - done, PIECE_BYTES);
        status = model_read_bytes(from, from_offset + done, piece, step, error);
        if (status == MUSTER_OK)
            status = model_write_bytes(to, to_offset + done, piece, step, error);
    }
    free(piece);
    return status;
}

muster_status model_read_elements(const struct model *model, const struct tensor_spec *spec,
                                  uint64_t first, size_t count, void *to, muster_error *error)
{
    const size_t size = dtype_size(spec->dtype);
    return model_read_bytes(model, spec->offset + first * size, to, count * size, error);
}

muster_status model_check(const struct model *model, muster_error *error)
{
    void *piece = malloc(PIECE_BYTES);
    muster_status status = piece != NULL ? MUSTER_OK : error_no_memory(error);
    for (size_t i = 0; i < model->layout.count; i++) {
        const struct tensor_spec *spec = model->layout.specs[i];
        const size_t size = dtype_size(spec->dtype);
        for (uint64_t done = 0; status == MUSTER_OK && !spec->is_excluded && done < spec->count;
             done += PIECE_BYTES / size) {
            const size_t count = (size_t)MIN(spec->count - done, PIECE_BYTES / size);
            status = model_read_elements(model, spec, done, count, piece, error);
            if (status == MUSTER_OK)
                status = tensor_spec_check(spec, spec->dtype, done, piece, count, error);
        }
    }
    free(piece);
    return status;
}

static muster_status add_range(const struct model *model, uint64_t size,
                               struct checksummer *checksummer, muster_error *error)
{
    void *piece = malloc(PIECE_BYTES);
    muster_status status = piece != NULL ? MUSTER_OK : error_no_memory(error);
    for (uint64_t done = 0; status == MUSTER_OK && done < size; done += PIECE_BYTES) {
        const size_t step = (size_t)MIN(size - done, PIECE_BYTES);
        status = file_read_at(model->fd, piece, step, done, error);
        if (status == MUSTER_OK)
            checksummer_add(checksummer, piece, step);
    }
    free(piece);
    return status;
}

static muster_status compare(const struct checksum *found, const struct checksum *expected,
                             muster_error *error)
{
    if (found->text[0] == '\0')
        return error_no_memory(error);
    if (expected == NULL || expected->text[0] == '\0' || checksum_equals(found, expected))
        return MUSTER_OK;
    return error_set(error, MUSTER_DATA_LOSS, "it is damaged: its checksum has changed");
}

static muster_status read_whole(const struct model *model, const struct checksum *expected,
                                struct checksum *out, muster_error *error)
{
    struct checksummer checksummer = {0};
    const muster_status status =
        add_range(model, model->data_offset + model->layout.bytes, &checksummer, error);
    *out = checksummer_end(&checksummer);
    return status == MUSTER_OK ? compare(out, expected, error) : status;
}

muster_status model_seal(struct model *model, const struct checksum *expected, muster_error *error)
{
    if (model->is_sealed)
        return MUSTER_OK;
    const muster_status status = read_whole(model, expected, &model->checksum, error);
    model->is_sealed = status == MUSTER_OK;
    return status;
}

muster_status model_verify(const struct model *model, muster_error *error)
{
    return model->is_sealed ? read_whole(model, &model->checksum, &(struct checksum){""}, error)
                            : MUSTER_OK;
}

muster_status model_begin_verifying(const struct model *model, struct checksummer *checksummer,
                                    muster_error *error)
{
    return add_range(model, model->data_offset, checksummer, error);
}

muster_status model_end_verifying(const struct model *model, struct checksummer *checksummer,
                                  muster_error *error)
{
    const struct checksum found = checksummer_end(checksummer);
    return compare(&found, &model->checksum, error);
}

static muster_status relay(muster_comm *world, int32_t root, int fd, uint64_t size,
                           muster_error *error)
{
    const bool is_root = muster_comm_rank(world) == root;
    void *piece = malloc(PIECE_BYTES);
    muster_status status = piece != NULL ? MUSTER_OK : error_no_memory(error);
    for (uint64_t done = 0; status == MUSTER_OK && done < size; done += PIECE_BYTES) {
        const size_t step = (size_t)MIN(size - done, PIECE_BYTES);
        if (is_root)
            status = file_read_at(fd, piece, step, done, error);
        if (status == MUSTER_OK)
            status = muster_broadcast(world, piece, step, MUSTER_U8, root, error);
        if (status == MUSTER_OK && !is_root && fd >= 0)
            status = file_write_at(fd, piece, step, done, error);
    }
    free(piece);
    return status;
}

muster_status model_broadcast(const struct state_dir *state_dir, muster_comm *world, int32_t root,
                              struct model **model, muster_error *error)
{
    if (world == NULL)
        return MUSTER_OK;
    uint64_t size = *model != NULL ? (*model)->data_offset + (*model)->layout.bytes : 0;
    muster_status status = muster_broadcast(world, &size, 1, MUSTER_U64, root, error);
    if (status != MUSTER_OK)
        return status;
    if (*model != NULL)
        return relay(world, root, muster_comm_rank(world) == root ? (*model)->fd : -1, size, error);
    struct model *copy;
    status = create(state_dir, true, &copy, error);
    if (status == MUSTER_OK)
        status = relay(world, root, copy->fd, size, error);
    if (status == MUSTER_OK)
        status = safetensors_read_header(copy->fd, &copy->layout, &copy->data_offset, error);
    return give(copy, status, model);
}
