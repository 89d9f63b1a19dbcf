#include "server/parameters/core/shard_set.h"

void shard_set_fini(struct shard_set *shard_set)
{
    for (size_t i = 0; i < SHARDS; i++)
        shard_free(shard_set->shards[i]);
    *shard_set = (struct shard_set){0};
}

/* Rows without a table are skipped. That happens only if the file that had the table is damaged or
 * gone. */
static bool merge_rows(struct shard *shard, const struct slice *rows)
{
    struct slice *table = shard != NULL ? shard_find(shard, rows->definition.name) : NULL;
    if (table == NULL || slice_is_dense(table) ||
        definition_compare(&table->definition, &rows->definition.message, NULL) != MUSTER_OK)
        return true;
    for (size_t i = 0; i < rows->row_count; i++) {
        size_t number;
        if (slice_find_or_make(table, slice_row(rows, i)->id, true, &number, NULL) != MUSTER_OK)
            return false;
        slice_write(table, number, slice_weights(rows, i));
    }
    shard->changes += rows->row_count;
    return true;
}

static bool merge_tensor(struct shard **into, struct shard *from, struct slice *slice)
{
    if (*into == NULL && (*into = shard_new(from->index)) == NULL)
        return false;
    const struct slice *former = shard_find(*into, slice->definition.name);
    if (former != NULL && slice_is_used(former))
        return true;
    if ((*into)->revision_count == 0 && from->revision_count > 0)
        shard_revise(*into, shard_revision(from));
    (*into)->changes++;
    shard_remove_slice(from, slice);
    return shard_add_slice(*into, slice);
}

/* A file of rows has the shard's revisions from before and after the rows were set. */
static void merge_revision(struct shard *shard, const struct shard *from)
{
    if (shard == NULL || from == NULL || from->revision_count != 2)
        return;
    shard->changes++;
    if (shard_has_revision(shard, from->revisions[0]))
        shard_revise(shard, from->revisions[1]);
}

bool shard_set_merge(struct shard_set *shard_set, struct shard_set *added)
{
    bool is_whole = true;
    shard_set->lineage = added->lineage;
    for (uint32_t i = 0; is_whole && i < SHARDS; i++) {
        struct shard *from = added->shards[i];
        struct slice *slice = from != NULL ? list_first(&from->slices) : NULL;
        if (slice != NULL)
            is_whole = slice->has_only_weights ? merge_rows(shard_set->shards[i], slice)
                                               : merge_tensor(&shard_set->shards[i], from, slice);
        merge_revision(shard_set->shards[i], from);
    }
    return is_whole;
}
