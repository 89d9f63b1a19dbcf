#include "server/scheduler/core/groups/group.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/retention.h"

bool group_is_world_key(const char *key)
{
    return key[0] == '\0' || strcmp(key, "world") == 0;
}

void group_free(struct group *group)
{
    record_drop(group->run, RECORD_GROUP, group);
    index_remove(&group->run->grouping.by_key, group->key);
    list_remove(&group->in_run);
    list_remove(&group->in_idle);
    group->run->scheduler->group_bytes -= sizeof *group + OVERHEAD_BYTES;
    free(group);
}

struct group *group_new(struct run *run, const char *key)
{
    struct group *group = calloc(1, sizeof *group);
    if (group == NULL || !TEXT_COPY(group->key, key) ||
        !index_add(&run->grouping.by_key, group->key)) {
        free(group);
        return NULL;
    }
    group->run = run;
    run->scheduler->group_bytes += sizeof *group + OVERHEAD_BYTES;
    list_append(&run->grouping.keyed, &group->in_run, group);
    group_note_use(group);
    return group;
}

void group_note_use(struct group *group)
{
    if (group->world_of == 0 && group->live_generations == 0 && group->arrived_count == 0)
        list_append(&group->run->grouping.idle, &group->in_idle, group);
    else
        list_remove(&group->in_idle);
}

/* Returns whether the run can have another group, and frees an idle group if necessary. An idle
 * group is kept only so that its generation numbers continue. */
static bool make_room(struct run *run)
{
    if (run->grouping.keyed.count < LIMIT_RUN_GROUPS)
        return true;
    if (run->grouping.idle.count == 0)
        return false;
    group_free(list_first(&run->grouping.idle));
    return true;
}

muster_status group_add(struct run *run, const char *key, struct group **out, muster_error *error)
{
    if (!make_room(run))
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "job \"%s\" already has the limit of %d groups", run->job->name,
                         LIMIT_RUN_GROUPS);
    *out = group_new(run, key);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

struct group *group_find(const struct node *node, const char *key)
{
    struct run *run = node->run;
    return group_is_world_key(key) ? &run->rank_tables[node->role].world
                                   : INDEX_FIND(&run->grouping.by_key, key, struct group, key);
}
