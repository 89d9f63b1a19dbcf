/* Creating and freeing the instances of a generation. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"

/* Refuses every call that waits for one of the generation's instances. */
void instances_refuse(struct generation *generation, const muster_error *error);

/* Refuses the waiters of the generation's instances, and frees the instances. */
void instances_free(struct generation *generation);

/* Adds an unresolved instance, whatever the limit. Returns NULL if memory ran out. */
struct instance *collective_instance_new(struct generation *generation, const char *key);
