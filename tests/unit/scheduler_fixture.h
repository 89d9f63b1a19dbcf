/* A scheduler whose answers go nowhere, for the tests of its limits. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "server/scheduler/core/groups/complete_group.h"
#include "server/scheduler/core/membership/abort.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/scheduler.h"
#include "tests/support/unit.h"

static const struct identity anyone = {.kind = IDENTITY_UNCHECKED};
static struct scheduler *scheduler;
static muster_error error;
static int64_t policy;
static uint64_t latest_communicator_id;

struct name {
    char text[24];
};

static inline struct name name_of(int number)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%d", number);
    return name;
}

static inline void fill(void *context UNUSED, uint8_t *bytes, size_t size)
{
    static uint64_t seed;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)unit_random(&seed, 256);
}

static inline void on_record(void *context UNUSED, const struct record *record UNUSED)
{
}

static inline void on_formed(void *context UNUSED, void *caller UNUSED, const struct member *member)
{
    latest_communicator_id = member->generation->communicator_id;
}

static inline void on_finished(void *context UNUSED, void *caller UNUSED,
                               const struct node *node UNUSED, bool have_all_finished UNUSED)
{
}

static inline void on_ended(void *context UNUSED, void *caller UNUSED,
                            const muster_error *why UNUSED)
{
}

static inline void begin(void)
{
    policy = POLICY_ABORT;
    scheduler_free(scheduler);
    scheduler = scheduler_new(
        &(struct scheduler_effects){NULL, fill, on_record, on_formed, on_finished, NULL, on_ended});
    REQUIRE(scheduler != NULL);
}

static inline struct node *join(const char *job, const char *id, const char *incarnation,
                                int64_t workers)
{
    const struct registration request = {&anyone,
                                         job,
                                         "",
                                         id,
                                         incarnation,
                                         .settings = {workers, UNSTATED, policy},
                                         .locality = "",
                                         .address = "",
                                         .fingerprint = "",
                                         .version = "",
                                         .launcher_id = ""};
    struct node *node;
    return scheduler_register(scheduler, &request, &node, &error) == MUSTER_OK ? node : NULL;
}

static inline muster_status ask(struct node *node, const char *key, int32_t size,
                                const char *request_id)
{
    struct waiter *waiter;
    REQUIRE(node != NULL);
    return scheduler_complete_group(node, &(struct group_request){key, size, request_id, 0, 1000},
                                    node, &waiter, &error);
}

static inline void abort_with(struct node *node, uint64_t communicator_id)
{
    const struct cause *first;
    REQUIRE(node != NULL && scheduler_abort(node, &(struct abort_request){communicator_id, ""},
                                            &first, &error) == MUSTER_OK);
}

static inline struct requester asker_in(const char *job)
{
    struct node *node = join(job, "a", "", 1);
    REQUIRE(node != NULL);
    return (struct requester){node->run, node, ""};
}
