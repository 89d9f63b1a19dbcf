#include "server/parameters/core/packing.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/arena.h"
#include "common/base/cursor.h"
#include "common/base/list.h"
#include "common/rpc/message.h"

/* Packs the header and `count` slices: `first`, and those that follow it in its shard. */
static bool pack(Muster__V1__StoredShard *stored, const struct slice *first, size_t count,
                 struct buffer *to)
{
    Muster__V1__StoredSlice *slices = calloc(count + 1, sizeof *slices);
    stored->slices = calloc(count + 1, sizeof *stored->slices);
    bool is_whole = slices != NULL && stored->slices != NULL;
    for (const struct slice *slice = first; is_whole && slice != NULL;
         slice = list_next(&slice->in_shard)) {
        Muster__V1__StoredSlice *next = stored->slices[stored->n_slices] =
            slices + stored->n_slices;
        muster__v1__stored_slice__init(next);
        next->definition = (Muster__V1__TableDefinition *)&slice->definition.message;
        next->updates = slice->updates;
        next->rows = slice->row_count;
        next->has_only_weights = slice->has_only_weights;
        stored->n_slices++;
    }
    const uint64_t size = protobuf_c_message_get_packed_size(&stored->base);
    is_whole =
        is_whole && buffer_append(to, &size, sizeof size) && message_encode(&stored->base, to);
    free(stored->slices);
    free(slices);

    for (const struct slice *slice = first; is_whole && slice != NULL;
         slice = list_next(&slice->in_shard)) {
        for (size_t i = 0; is_whole && i < slice->row_count; i++)
            is_whole = buffer_append(to, &slice_row(slice, i)->id, sizeof(uint64_t));
        is_whole = is_whole && buffer_append(to, slice->floats.memory,
                                             slice->row_count * slice->row_floats * sizeof(float));
    }
    return is_whole;
}

bool shard_pack(const struct shard *shard, struct buffer *to)
{
    uint64_t sessions[LIMIT_RECEIPTS_OF_SHARD];
    uint64_t steps[LIMIT_RECEIPTS_OF_SHARD];
    uint64_t changes[LIMIT_RECEIPTS_OF_SHARD];
    for (size_t i = 0; i < shard->receipt_count; i++) {
        sessions[i] = shard->receipts[i].session;
        steps[i] = shard->receipts[i].step;
        changes[i] = shard->receipts[i].changes;
    }
    Muster__V1__StoredShard stored = MUSTER__V1__STORED_SHARD__INIT;
    stored.index = shard->index;
    stored.step = shard->step;
    stored.changes = shard->changes;
    stored.contributors = shard->contributors;
    stored.n_receipt_sessions = stored.n_receipt_steps = stored.n_receipt_changes =
        shard->receipt_count;
    stored.receipt_sessions = sessions;
    stored.receipt_steps = steps;
    stored.receipt_changes = changes;
    stored.revisions = (ProtobufCBinaryData){shard->revision_count * sizeof *shard->revisions,
                                             (uint8_t *)shard->revisions};
    return pack(&stored, list_first(&shard->slices), shard->slices.count, to);
}

bool slice_pack(const struct slice *slice, struct shard_revision revision, struct buffer *to)
{
    Muster__V1__StoredShard stored = MUSTER__V1__STORED_SHARD__INIT;
    stored.index = slice->shard;
    stored.revisions =
        (ProtobufCBinaryData){revision.layout != 0 ? sizeof revision : 0, (uint8_t *)&revision};
    return pack(&stored, slice, 1, to);
}

bool rows_pack(uint32_t shard, const struct slice *rows, const struct shard_revision revisions[2],
               struct buffer *to)
{
    Muster__V1__StoredShard stored = MUSTER__V1__STORED_SHARD__INIT;
    stored.index = shard;
    stored.revisions = (ProtobufCBinaryData){2 * sizeof *revisions, (uint8_t *)revisions};
    return pack(&stored, rows, 1, to);
}

static muster_status refuse(const char *what, muster_error *error)
{
    return error_set(error, MUSTER_DATA_LOSS, "a shard's %s", what);
}

static muster_status unpack_rows(struct slice *slice, uint64_t rows, struct cursor *cursor,
                                 muster_error *error)
{
    const size_t row_bytes = slice->row_floats * sizeof(float);
    if (rows > cursor->left / (sizeof(uint64_t) + row_bytes) ||
        (slice_is_dense(slice) && rows != 1))
        return refuse("count of rows is impossible", error);
    const muster_status status = slice_reserve(slice, rows, true, error);
    if (status != MUSTER_OK)
        return status;
    const uint8_t *ids = cursor_take(cursor, rows * sizeof(uint64_t));
    for (size_t i = 0; i < rows; i++) {
        uint64_t id;
        memcpy(&id, ids + i * sizeof id, sizeof id);
        if (slice_is_dense(slice)
                ? id != 0
                : shard_of_row(id) != slice->shard || slice_find(slice, id) != NO_ROW)
            return refuse("row is out of place", error);
        memcpy(slice_append(slice, id), cursor_take(cursor, row_bytes), row_bytes);
    }
    slice_raise_peak(slice, slice->floats.memory, rows * slice->row_floats);
    return MUSTER_OK;
}

static muster_status restore(struct shard *shard, const Muster__V1__StoredShard *stored,
                             bool is_addition, struct cursor *cursor, struct memory_budget *budget,
                             muster_error *error)
{
    if (stored->index >= SHARDS || stored->step > LIMIT_STEPS || stored->n_slices > LIMIT_TENSORS ||
        stored->n_receipt_sessions != stored->n_receipt_steps ||
        (stored->n_receipt_changes != 0 && stored->n_receipt_changes != stored->n_receipt_steps) ||
        stored->revisions.len > sizeof shard->revisions ||
        stored->revisions.len % sizeof *shard->revisions != 0)
        return refuse("header is impossible", error);
    shard->step = stored->step;
    shard->changes = stored->changes;
    shard->contributors = stored->contributors;
    for (size_t i = 0; i < stored->n_receipt_steps; i++)
        shard_add_receipt(
            shard,
            (struct push_receipt){stored->receipt_sessions[i], stored->receipt_steps[i],
                                  stored->n_receipt_changes != 0 ? stored->receipt_changes[i] : 0});
    shard->revision_count = stored->revisions.len / sizeof *shard->revisions;
    if (shard->revision_count > 0)
        memcpy(shard->revisions, stored->revisions.data, stored->revisions.len);

    for (size_t i = 0; i < stored->n_slices; i++) {
        if (definition_check(stored->slices[i]->definition, NULL) != MUSTER_OK ||
            (stored->slices[i]->has_only_weights && !is_addition))
            return refuse("tensor is impossible", error);
        struct slice *slice = slice_new(stored->slices[i]->definition, shard->index, budget);
        if (slice == NULL || !shard_add_slice(shard, slice))
            return error_no_memory(error);
        slice->updates = stored->slices[i]->updates;
        if (stored->slices[i]->has_only_weights)
            slice_omit_state(slice);
        const muster_status status = unpack_rows(slice, stored->slices[i]->rows, cursor, error);
        if (status != MUSTER_OK)
            return status;
    }
    return cursor->left == 0 ? MUSTER_OK : refuse("end is not where it should be", error);
}

muster_status shard_unpack(const uint8_t *bytes, size_t size, bool is_addition,
                           struct memory_budget *budget, struct shard **out, muster_error *error)
{
    struct cursor cursor = {bytes, size};
    uint64_t header_size = 0;
    const uint8_t *prefix = cursor_take(&cursor, sizeof header_size);
    if (prefix != NULL)
        memcpy(&header_size, prefix, sizeof header_size);
    const uint8_t *header = cursor_take(&cursor, header_size);

    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    muster_status status = MUSTER_OK;
    *out = NULL;
    if (header == NULL || message_decode(&muster__v1__stored_shard__descriptor, header, header_size,
                                         &arena, &message, NULL) != MUSTER_OK) {
        status = refuse("header cannot be read", error);
    } else {
        const Muster__V1__StoredShard *stored = (const void *)message;
        *out = shard_new(stored->index);
        status = *out != NULL ? restore(*out, stored, is_addition, &cursor, budget, error)
                              : error_no_memory(error);
    }
    arena_fini(&arena);
    if (status != MUSTER_OK) {
        shard_free(*out);
        *out = NULL;
    }
    return status;
}
