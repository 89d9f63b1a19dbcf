#include "server/scheduler/core/status/listing.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/status/describe.h"

enum {
    NODES_PER_MS = 100 /* A cached answer stays valid for one millisecond per this many nodes. */
};

static bool list_up_to(struct run *run, size_t end)
{
    size_t count = buffer_size(&run->cache.listed) / sizeof(struct node *);
    struct node *node =
        count > 0 ? ((struct node **)buffer_data(&run->cache.listed))[count - 1] : NULL;
    for (; count < end; count++) {
        node = node != NULL ? list_next(&node->in_run) : list_first(&run->nodes);
        if (!buffer_append(&run->cache.listed, &node, sizeof(struct node *)))
            return false;
    }
    return true;
}

static int compare_order(const void *a_pointer, const void *b_pointer)
{
    const struct node *a = *(struct node *const *)a_pointer;
    const struct node *b = *(struct node *const *)b_pointer;
    return (a->order > b->order) - (a->order < b->order);
}

static bool list_matches(const struct run *run, const char *prefix, struct buffer *matches)
{
    for (const struct node *node = INDEX_NEXT(&run->nodes_by_id, prefix, "", struct node, id);
         node != NULL; node = INDEX_NEXT(&run->nodes_by_id, prefix, node->id, struct node, id)) {
        if (!buffer_append(matches, &node, sizeof(struct node *)))
            return false;
    }
    if (buffer_size(matches) > 0)
        qsort(matches->memory, buffer_size(matches) / sizeof(struct node *), sizeof(struct node *),
              compare_order);
    return true;
}

bool run_list_nodes(struct run *run, const char *prefix, size_t first, struct node_list *out)
{
    const bool lists_all = prefix[0] == '\0';
    struct buffer matches = {0};
    const bool is_whole = lists_all
                              ? list_up_to(run, MIN(first + LIMIT_PAGE_ITEMS, run->nodes.count))
                              : list_matches(run, prefix, &matches);
    const size_t total =
        lists_all ? run->nodes.count : buffer_size(&matches) / sizeof(struct node *);
    struct node *const *nodes =
        (const void *)buffer_data(lists_all ? &run->cache.listed : &matches);
    for (out->count = 0; is_whole && out->count < LIMIT_PAGE_ITEMS && first + out->count < total;
         out->count++)
        out->nodes[out->count] = nodes[first + out->count];
    out->has_more = first + out->count < total;
    buffer_fini(&matches);
    return is_whole;
}

void run_find_waits(struct run *run, struct run_waits *out)
{
    const int64_t now_ms = run->scheduler->now_ms;
    const int64_t valid_ms = (int64_t)run->nodes.count / NODES_PER_MS;
    if (run->cache.waits != NULL && run->cache.waits->state == run->state &&
        now_ms - run->cache.waits->found_ms < valid_ms) {
        *out = *run->cache.waits;
        return;
    }
    out->found_ms = now_ms;
    out->state = run->state;
    out->missing = run_describe_forming(run);
    out->awaited_count = run_list_awaited(run, out->awaited, COUNT_OF(out->awaited));
    if (valid_ms > 0 && run->cache.waits == NULL)
        run->cache.waits = malloc(sizeof *run->cache.waits);
    if (run->cache.waits != NULL)
        *run->cache.waits = *out;
}
