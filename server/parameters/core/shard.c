#include "server/parameters/core/shard.h"

#include <string.h>

struct shard *shard_new(uint32_t index)
{
    struct shard *shard = calloc(1, sizeof *shard);
    if (shard != NULL)
        shard->index = index;
    return shard;
}

void shard_remove_slice(struct shard *shard, struct slice *slice)
{
    index_remove(&shard->slices_by_name, slice->definition.name);
    list_remove(&slice->in_shard);
}

void shard_free(struct shard *shard)
{
    if (shard == NULL)
        return;
    LIST_EACH (struct slice, slice, &shard->slices, in_shard) {
        shard_remove_slice(shard, slice);
        slice_free(slice);
    }
    free(shard);
}

struct slice *shard_find(const struct shard *shard, const char *name)
{
    return INDEX_FIND(&shard->slices_by_name, name, struct slice, definition.name);
}

bool shard_add_slice(struct shard *shard, struct slice *slice)
{
    struct slice *former = shard_find(shard, slice->definition.name);
    if (former != NULL)
        shard_remove_slice(shard, former);
    slice_free(former);
    if (!index_add(&shard->slices_by_name, slice->definition.name)) {
        slice_free(slice);
        return false;
    }
    list_append(&shard->slices, &slice->in_shard, slice);
    return true;
}

/* Returns the index at which the session's receipt is, or would be inserted. */
static size_t place_of(const struct shard *shard, uint64_t session)
{
    size_t low = 0;
    for (size_t high = shard->receipt_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (shard->receipts[middle].session < session)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_at(const struct shard *shard, size_t place, uint64_t session)
{
    return place < shard->receipt_count && shard->receipts[place].session == session;
}

uint64_t shard_counted_step(const struct shard *shard, uint64_t session)
{
    const size_t place = place_of(shard, session);
    return is_at(shard, place, session) ? shard->receipts[place].step : 0;
}

static void forget_the_earliest(struct shard *shard)
{
    struct push_receipt *earliest = shard->receipts;
    const struct push_receipt *end = shard->receipts + shard->receipt_count--;
    for (struct push_receipt *receipt = shard->receipts; receipt < end; receipt++)
        earliest = receipt->changes < earliest->changes ? receipt : earliest;
    memmove(earliest, earliest + 1, (size_t)(end - earliest - 1) * sizeof *earliest);
}

void shard_add_receipt(struct shard *shard, struct push_receipt receipt)
{
    size_t place = place_of(shard, receipt.session);
    if (!is_at(shard, place, receipt.session)) {
        if (shard->receipt_count == LIMIT_RECEIPTS_OF_SHARD)
            forget_the_earliest(shard);
        place = place_of(shard, receipt.session);
        memmove(shard->receipts + place + 1, shard->receipts + place,
                (shard->receipt_count++ - place) * sizeof receipt);
    }
    shard->receipts[place] = receipt;
}

struct shard_revision shard_revision(const struct shard *shard)
{
    return shard->revision_count > 0 ? shard->revisions[shard->revision_count - 1]
                                     : (struct shard_revision){0};
}

void shard_revise(struct shard *shard, struct shard_revision revision)
{
    if (shard->revision_count > 0 &&
        shard->revisions[shard->revision_count - 1].layout == revision.layout)
        shard->revision_count--;
    if (shard->revision_count == LIMIT_SHARD_REVISIONS)
        memmove(shard->revisions, shard->revisions + 1, --shard->revision_count * sizeof revision);
    shard->revisions[shard->revision_count++] = revision;
}

bool shard_has_revision(const struct shard *shard, struct shard_revision revision)
{
    for (size_t i = 0; i < shard->revision_count; i++) {
        if (shard->revisions[i].layout == revision.layout)
            return shard->revisions[i].updates >= revision.updates;
    }
    return revision.layout == 0;
}
