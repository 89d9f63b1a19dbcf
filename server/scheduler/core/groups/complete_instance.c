#include "server/scheduler/core/groups/complete_instance.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/groups/instance.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/waiter.h"

enum {
    NAMES_SHOWN = 6
};

static bool has_source(const struct instance_terms *terms)
{
    static const char *const rooted[] = {"broadcast", "scatter", "gather", "reduce"};
    for (size_t i = 0; i < COUNT_OF(rooted); i++) {
        if (strcmp(terms->arguments.operation, rooted[i]) == 0)
            return true;
    }
    return false;
}

static bool instance_is_asked_by(const struct instance *instance, const struct member *member)
{
    LIST_EACH (const struct waiter, waiter, &member->node->waiters, in_node) {
        if (waiter->instance == instance && waiter->member == member)
            return true;
    }
    return false;
}

struct shape_text {
    char text[128];
};

static struct shape_text spell_shape(const struct instance_terms *terms)
{
    struct shape_text out = {"["};
    for (size_t i = 0; i < terms->dimensions; i++)
        text_append(out.text, sizeof out.text, "%s%" PRIu64, i > 0 ? ", " : "", terms->shape[i]);
    text_append(out.text, sizeof out.text, "]");
    return out;
}

/* Returns the name of the first field in which the terms differ, and gives both values. Returns
 * NULL if they agree. */
static const char *find_difference(const struct instance_terms *a, const struct instance_terms *b,
                                   struct shape_text values[2])
{
    const char *const words[][3] = {{"operation", a->arguments.operation, b->arguments.operation},
                                    {"dtype", a->arguments.dtype, b->arguments.dtype},
                                    {"reduction", a->arguments.reduction, b->arguments.reduction}};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        TEXT_COPY(values[0].text, words[i][1]);
        TEXT_COPY(values[1].text, words[i][2]);
        if (strcmp(words[i][1], words[i][2]) != 0)
            return words[i][0];
    }
    values[0] = spell_shape(a);
    values[1] = spell_shape(b);
    if (a->dimensions != b->dimensions ||
        memcmp(a->shape, b->shape, a->dimensions * sizeof a->shape[0]) != 0)
        return "shape";
    TEXT_COPY(values[0].text, a->arguments.algorithm);
    TEXT_COPY(values[1].text, b->arguments.algorithm);
    return values[0].text[0] != '\0' && values[1].text[0] != '\0' &&
                   strcmp(values[0].text, values[1].text) != 0
               ? "implementation"
               : NULL;
}

static muster_status compare(const struct waiter *a, const struct waiter *b, muster_error *error)
{
    struct shape_text values[2];
    const char *field = find_difference(&a->terms, &b->terms, values);
    if (field != NULL)
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, b->member->rank,
            "members disagree on %s: rank %d (node %s) has %s, rank %d (node %s) has %s", field,
            a->member->rank, a->node->id, values[0].text, b->member->rank, b->node->id,
            values[1].text);
    if (a->is_source && b->is_source && a->member != b->member)
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, b->member->rank,
                           "there are two sources: rank %d (node %s) and rank %d (node %s)",
                           a->member->rank, a->node->id, b->member->rank, b->node->id);
    return MUSTER_OK;
}

/* Names a few of the members that have asked, or of those that have not. */
static void list_members(const struct instance *instance, bool have_asked, muster_error *error)
{
    const struct generation *generation = instance->generation;
    int count = 0;
    for (const struct member *member = generation->members;
         member < generation->members + generation->size; member++) {
        if (instance_is_asked_by(instance, member) == have_asked && count++ < NAMES_SHOWN)
            error_append(error, "%s rank %d (node %s)", count > 1 ? "," : "", member->rank,
                         member->node->id);
    }
    if (count > NAMES_SHOWN)
        error_append(error, " and %d more", count - NAMES_SHOWN);
}

/* Decides the terms once all members have asked. The root is the member that says that it is the
 * source. The implementation is the first that any member names. */
static muster_status resolve(struct instance *instance, muster_error *error)
{
    const struct waiter *source = NULL;
    const struct waiter *chooser = list_first(&instance->waiters);
    LIST_EACH (const struct waiter, waiter, &instance->waiters, in_queue) {
        if (compare(chooser, waiter, error) != MUSTER_OK ||
            (source != NULL && compare(source, waiter, error) != MUSTER_OK))
            return MUSTER_INVALID_ARGUMENT;
        source = source == NULL && waiter->is_source ? waiter : source;
        chooser = chooser->terms.arguments.algorithm[0] == '\0' ? waiter : chooser;
    }
    if (source == NULL && has_source(&chooser->terms)) {
        error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                    "there is no source among");
        list_members(instance, true, error);
        return MUSTER_INVALID_ARGUMENT;
    }
    if (source != NULL && !has_source(&source->terms))
        return error_blame(
            error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, source->member->rank,
            "%s has no source, but rank %d (node %s) says that it is",
            source->terms.arguments.operation, source->member->rank, source->node->id);
    instance->terms = chooser->terms;
    instance->terms.arguments.root = source != NULL ? source->member->rank : -1;
    if (instance->terms.arguments.algorithm[0] == '\0')
        TEXT_COPY(instance->terms.arguments.algorithm, "default");
    instance->is_resolved = true;
    return MUSTER_OK;
}

static void review(struct instance *instance, const struct waiter *latest)
{
    struct run *run = latest->node->run;
    muster_status status = compare(list_first(&instance->waiters), latest, &instance->failure);
    if (status == MUSTER_OK && instance->arrived_count < instance->generation->size)
        return;
    if (status == MUSTER_OK)
        status = resolve(instance, &instance->failure);
    record_change(run, RECORD_INSTANCE, instance);
    list_append(&instance->generation->instances, &instance->in_generation, instance);
    if (status != MUSTER_OK)
        waiter_refuse_all(&instance->waiters, &instance->failure);

    const struct scheduler_effects *effects = &run->scheduler->effects;
    LIST_EACH (struct waiter, waiter, &instance->waiters, in_queue) {
        effects->instance_resolved(effects->context, waiter->caller, instance);
        scheduler_withdraw(waiter);
    }
}

static void on_withdrawn(struct waiter *waiter)
{
    if (!instance_is_asked_by(waiter->instance, waiter->member))
        waiter->instance->arrived_count--;
}

static void on_overdue(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    muster_error *missing = &waiter->run->cache.missing.words;
    if (!waiter_reuse_missing(waiter, waiter->instance)) {
        error_set(missing, MUSTER_DEADLINE_EXCEEDED, "missing:");
        list_members(waiter->instance, false, missing);
    }
    muster_error error;
    error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                "the instance was not resolved in %s; %s", text_duration(waiter->timeout_ms).text,
                missing->message);
    waiter_refuse(waiter, &error);
}

static muster_status answer_again(const struct instance *instance, const struct member *member,
                                  const struct instance_request *request, void *caller,
                                  muster_error *error)
{
    struct shape_text values[2];
    const char *field = find_difference(&instance->terms, &request->terms, values);
    if (field != NULL)
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, member->rank,
                           "it was resolved with %s %s, not %s", field, values[0].text,
                           values[1].text);
    if (request->is_source != (instance->terms.arguments.root == member->rank))
        return error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, member->rank,
                           "it was resolved with rank %d as its source",
                           instance->terms.arguments.root);
    const struct scheduler_effects *effects = &member->node->run->scheduler->effects;
    effects->instance_resolved(effects->context, caller, instance);
    return MUSTER_OK;
}

static muster_status check_complete(const struct generation *generation, muster_error *error)
{
    if (generation->first_left == NULL)
        return MUSTER_OK;
    const struct cause departure = generation_describe_departure(generation->first_left);
    return error_copy(error, &departure.error);
}

static muster_status add_instance(struct generation *generation, const char *key,
                                  struct instance **out, muster_error *error)
{
    const struct run *run = generation->group->run;
    if (run->grouping.instance_count >= LIMIT_RUN_INSTANCES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "job \"%s\" already has the limit of %d instances", run->job->name,
                         LIMIT_RUN_INSTANCES);
    if (retention_check_group_room(run, error) != MUSTER_OK)
        return MUSTER_RESOURCE_EXHAUSTED;
    *out = collective_instance_new(generation, key);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

static muster_status check_request(const struct instance_request *request, muster_error *error)
{
    if (request->key[0] == '\0' || request->terms.arguments.operation[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is missing",
                         request->key[0] == '\0' ? "key" : "operation");
    return text_check_name("key", request->key, LIMIT_NAME_BYTES, error);
}

muster_status scheduler_complete_instance(struct node *node, const struct instance_request *request,
                                          void *caller, struct waiter **out, muster_error *error)
{
    struct member *member;
    int64_t timeout_ms;
    *out = NULL;
    muster_status status = check_request(request, error);
    if (status == MUSTER_OK)
        status = waiter_choose_timeout(node, request->timeout_ms, request->max_wait_ms, &timeout_ms,
                                       error);
    if (status == MUSTER_OK)
        status =
            scheduler_find_member(node, request->communicator_id, request->device, &member, error);
    if (status != MUSTER_OK)
        return status;

    struct generation *generation = member->generation;
    struct instance *instance =
        INDEX_FIND(&generation->instances_by_key, request->key, struct instance, key);
    if (generation->failure.error.status != MUSTER_OK)
        return error_copy(error, &generation->failure.error);
    if (instance != NULL && instance->failure.status != MUSTER_OK)
        return error_copy(error, &instance->failure);
    if (instance != NULL && instance->is_resolved)
        return answer_again(instance, member, request, caller, error);

    struct waiter *waiter;
    status = check_complete(generation, error);
    if (status == MUSTER_OK && instance == NULL)
        status = add_instance(generation, request->key, &instance, error);
    if (status == MUSTER_OK)
        status = waiter_new(node->run, node, caller, timeout_ms, on_overdue, &waiter, error);
    if (status != MUSTER_OK)
        return status;
    instance->arrived_count += !instance_is_asked_by(instance, member);
    waiter->instance = instance;
    waiter->on_withdrawn = on_withdrawn;
    waiter->member = member;
    waiter->terms = request->terms;
    waiter->is_source = request->is_source;
    list_append(&instance->waiters, &waiter->in_queue, waiter);
    list_append(&generation->open_instances, &instance->in_generation, instance);
    review(instance, waiter);
    *out = instance->arrived_count > 0 ? waiter : NULL;
    return MUSTER_OK;
}
