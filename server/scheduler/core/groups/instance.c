#include "server/scheduler/core/groups/instance.h"

#include <stdlib.h>

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/waiter.h"

void instances_refuse(struct generation *generation, const muster_error *error)
{
    LIST_EACH (struct instance, instance, &generation->open_instances, in_generation) {
        waiter_refuse_all(&instance->waiters, error);
        list_append(&generation->instances, &instance->in_generation, instance);
    }
}

void instances_free(struct generation *generation)
{
    muster_error gone;
    error_set(&gone, MUSTER_ABORTED, "the communicator is gone");
    instances_refuse(generation, &gone);
    struct instance *instance;
    while ((instance = list_pop(&generation->instances)) != NULL) {
        index_remove(&generation->instances_by_key, instance->key);
        generation->group->run->grouping.instance_count--;
        generation->group->run->scheduler->group_bytes -= sizeof *instance + OVERHEAD_BYTES;
        free(instance);
    }
}

struct instance *collective_instance_new(struct generation *generation, const char *key)
{
    struct instance *instance = calloc(1, sizeof *instance);
    if (instance == NULL || !TEXT_COPY(instance->key, key) ||
        !index_add(&generation->instances_by_key, instance->key)) {
        free(instance);
        return NULL;
    }
    instance->generation = generation;
    list_append(&generation->instances, &instance->in_generation, instance);
    generation->group->run->grouping.instance_count++;
    generation->group->run->scheduler->group_bytes += sizeof *instance + OVERHEAD_BYTES;
    return instance;
}
