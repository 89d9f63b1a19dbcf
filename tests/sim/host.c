#include "tests/sim/host.h"

#include <string.h>

#include "common/base/hash.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/waiter.h"
#include "server/scheduler/store/records.h"
#include "tests/sim/acknowledged.h"
#include "tests/sim/actor.h"
#include "tests/sim/invariants.h"
#include "tests/sim/memory_store.h"

static void fill(void *context, uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)sim_random(context, 256);
}

static void on_record(void *context, const struct record *record)
{
    struct sim *sim = context;
    const struct job_event *event = record->item;
    const struct generation *generation = record->item;
    EXPECT(sim, records_stage(sim->store, record, NULL) == MUSTER_OK);
    sim->has_staged = true;
    if (record->kind == RECORD_RUN && record->change == RECORD_NOTABLE) {
        sim->states_seen[record->run->state]++;
        sim_trace(sim, "run %d is %s, epoch %d", (int)record->run->number,
                  run_state_name(record->run->state), (int)record->run->epoch);
    }
    if (record->kind == RECORD_GENERATION && record->change == RECORD_CHANGED &&
        generation->group->world_of == sim->main_role)
        acknowledged_note_world(sim, generation);
    if (record->kind == RECORD_EVENT && record->change == RECORD_NOTABLE) {
        sim_trace(sim, "event %d: %s", (int)event->sequence, event->cause.error.message);
        if (event->type == EVENT_SCALING_ROLLED_BACK)
            acknowledged_note_rollback(sim);
    }
}

static struct answer *add_answer(struct sim *sim, const struct call *call, const struct node *node)
{
    EXPECT(sim, call->is_open && sim->answer_count < MOST_CALLS);
    struct answer *answer = &sim->answers[sim->answer_count++];
    answer->error.status = answer->error.reason = 0;
    answer->request = call->request;
    answer->run = node != NULL ? node->run->number : 0;
    answer->node = node != NULL ? node->number : 0;
    answer->epoch = node != NULL ? node->run->epoch : 0;
    answer->number = 0;
    answer->is_event = answer->is_world_failed = answer->have_workers_finished = false;
    return answer;
}

struct answer *host_answer(struct sim *sim, const struct call *call, const struct node *node)
{
    struct answer *answer = add_answer(sim, call, node);
    sim->calls[call - sim->calls].is_open = false;
    return answer;
}

static void on_formed(void *context, void *caller, const struct member *member)
{
    const struct generation *generation = member->generation;
    struct answer *answer = host_answer(context, caller, member->node);
    answer->number = (int64_t)generation->communicator_id;
    answer->rank = member->rank;
    answer->step = generation->step;
    answer->digest = hash_bytes(HASH_START, generation->communicator_key, TOKEN_DIGITS);
    uint64_t newest = 0;
    for (const struct member *other = generation->members;
         other < generation->members + generation->size; other++) {
        answer->digest = hash_bytes(answer->digest, other->node->lease, TOKEN_DIGITS);
        newest = MAX(newest, other->step);
    }
    EXPECT(context, generation->step == newest &&
                        generation->members[generation->source_rank].step == newest);
}

static void on_pushed(void *context, void *caller, const struct job_event *event)
{
    const struct call *call = caller;
    if (event->type == EVENT_PROBE)
        return;
    struct answer *answer = add_answer(context, call, call->watching);
    const char *words = event->cause.error.message;
    answer->is_event = true;
    answer->number = (int64_t)event->sequence;
    answer->digest = hash_bytes(HASH_START + event->type + 16 * event->epoch, words, strlen(words));
}

static void on_ended(void *context, void *caller, const muster_error *error)
{
    struct answer *answer = host_answer(context, caller, NULL);
    if (error != NULL)
        answer->error = *error;
}

static void on_passed(void *context, void *caller)
{
    host_answer(context, caller, NULL);
}

static void on_finished(void *context, void *caller, const struct node *node, bool is_last UNUSED)
{
    host_answer(context, caller, node);
}

static void on_resolved(void *context, void *caller, const struct instance *instance UNUSED)
{
    host_answer(context, caller, NULL);
}

static void on_found(void *context, void *caller, const struct entry *entry UNUSED)
{
    host_answer(context, caller, NULL);
}

static struct scheduler *restore(struct sim *sim)
{
    muster_error error;
    struct scheduler *scheduler =
        scheduler_new(&(struct scheduler_effects){.context = sim,
                                                  .random = fill,
                                                  .record = on_record,
                                                  .group_formed = on_formed,
                                                  .finished = on_finished,
                                                  .pushed = on_pushed,
                                                  .ended = on_ended,
                                                  .instance_resolved = on_resolved,
                                                  .found = on_found,
                                                  .passed = on_passed});
    EXPECT(sim, scheduler != NULL);
    scheduler_advance(scheduler, sim->now_ms);
    if (records_load(sim->store, scheduler, &error) != MUSTER_OK)
        sim_fail(sim, error.message, __FILE__, __LINE__);
    return scheduler;
}

void host_start(struct sim *sim)
{
    sim_trace(sim, "the scheduler starts");
    sim->scheduler = restore(sim);
    EXPECT(sim, !sim->has_staged);
    acknowledged_check(sim);
}

void host_crash(struct sim *sim)
{
    sim_trace(sim, "the scheduler crashes, with %zu answers unsent", sim->answer_count);
    scheduler_free(sim->scheduler);
    memory_store_lose_staged(sim->store);
    sim->scheduler = NULL;
    sim->has_staged = false;
    sim->call_count = sim->answer_count = 0;
    for (int index = 0; index < ACTORS; index++)
        actor_reconnect(sim, index);
}

void host_flush(struct sim *sim)
{
    sim->store->commit(sim->store, NULL);
    if (sim->has_staged && sim_chance(sim, 15)) {
        struct scheduler *restored = restore(sim);
        EXPECT(sim, state_digest(restored) == state_digest(sim->scheduler));
        scheduler_free(restored);
    }
    sim->has_staged = false;
    for (size_t i = 0; i < sim->answer_count; i++) {
        acknowledged_add(sim, &sim->answers[i]);
        actor_receive(sim, &sim->answers[i]);
    }
    sim->answer_count = 0;
}

void host_disconnect(struct sim *sim, int actor)
{
    for (size_t i = 0; i < sim->answer_count; i++) {
        if (sim->answers[i].request.actor == actor)
            sim->answers[i].request.incarnation = 0;
    }
    for (struct call *call = sim->calls; call < sim->calls + sim->call_count; call++) {
        if (!call->is_open || call->request.actor != actor)
            continue;
        call->is_open = false;
        if (call->waiter != NULL)
            scheduler_withdraw(call->waiter);
        else
            scheduler_unwatch(call->watching, sim->now_ms);
    }
}

struct run *host_find_run(const struct sim *sim)
{
    struct run *run;
    return scheduler_find_run(sim->scheduler, &(struct identity){0}, "j", "", &run, NULL) ==
                   MUSTER_OK
               ? run
               : NULL;
}
