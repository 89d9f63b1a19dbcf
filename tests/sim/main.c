/* Usage: simulate FIRST_SEED COUNT. With a count of 1, it prints every event of that seed. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/scheduler.h"
#include "tests/sim/acknowledged.h"
#include "tests/sim/actor.h"
#include "tests/sim/host.h"
#include "tests/sim/invariants.h"
#include "tests/sim/memory_store.h"
#include "tests/sim/requests.h"
#include "tests/sim/sim.h"
#include "tests/support/unit.h"

enum {
    STORM_MS = 5000,
    CALM_MS = 30000,
    TICK_MS = 10
};

static void disturb_actor(struct sim *sim, int index)
{
    struct actor *actor = &sim->actors[index];
    const bool dies = actor->is_running && sim_chance(sim, sim->death_chance);
    if (sim_chance(sim, actor->is_cut_off ? 20 : 1)) {
        actor->is_cut_off = !actor->is_cut_off;
        sim_trace(sim, "actor %d is %s", index, actor->is_cut_off ? "cut off" : "back");
    } else if (!dies && !sim_chance(sim, 2)) {
        return;
    }
    if (dies)
        sim_trace(sim, "actor %d dies", index);
    actor->is_running &= !dies;
    if (!actor->is_cut_off)
        host_disconnect(sim, index);
    actor_reconnect(sim, index);
}

static void deliver(struct sim *sim)
{
    for (size_t i = 0; i < sim->message_count;) {
        const struct message message = sim->messages[i];
        if (message.due_ms > sim->now_ms) {
            i++;
            continue;
        }
        sim->messages[i] = sim->messages[--sim->message_count];
        if (sim->scheduler == NULL)
            continue;
        struct call *call = sim->calls;
        while (call < sim->calls + sim->call_count && call->is_open)
            call++;
        EXPECT(sim, call < sim->calls + MOST_CALLS);
        sim->call_count = MAX(sim->call_count, (size_t)(call - sim->calls) + 1);
        *call = (struct call){.request = message, .is_open = true, .since_ms = sim->now_ms};
        requests_handle(sim, call);
        check_state(sim);
    }
}

static void tick(struct sim *sim)
{
    sim->now_ms += TICK_MS;
    if (sim->scheduler == NULL && (sim->is_calm || sim_chance(sim, 40)))
        host_start(sim);
    if (sim->scheduler != NULL)
        scheduler_advance(sim->scheduler, sim->now_ms);
    for (int index = 0; index < ACTORS; index++) {
        if (!sim->is_calm)
            disturb_actor(sim, index);
        if (sim->actors[index].is_running)
            actor_act(sim, index);
        else if (sim_chance(sim, 25))
            actor_start(sim, index);
    }
    deliver(sim);
    if (sim->scheduler == NULL)
        return;
    if (!sim->is_calm && sim_chance(sim, 20))
        requests_operate(sim);
    check_state(sim);
    if (!sim->is_calm && sim_chance(sim, sim->has_staged ? 6 : 1))
        host_crash(sim);
    else
        host_flush(sim);
}

/* Whether the job is ready, and every rank is a running actor that holds the latest world. */
static bool has_recovered(const struct sim *sim)
{
    const struct run *run = sim->scheduler != NULL ? host_find_run(sim) : NULL;
    const struct generation *world =
        run != NULL ? run->rank_tables[sim->main_role].world.latest : NULL;
    if (world == NULL || run->state != RUN_READY || world->failure.error.status != MUSTER_OK)
        return false;
    int32_t holders = 0;
    for (const struct actor *actor = sim->actors; actor < sim->actors + ACTORS; actor++)
        holders += actor->is_running && actor->communicator_id == world->communicator_id;
    return holders == run->rank_tables[sim->main_role].size;
}

static void simulate(struct sim *sim)
{
    const int64_t workers = 1 + sim_random(sim, ACTORS - 2);
    const enum failure_policy policies[] = {POLICY_ABORT, POLICY_WAIT, POLICY_WAIT, POLICY_SHRINK,
                                            POLICY_SHRINK};
    sim->settings = (struct job_settings){.workers = workers,
                                          .servers = sim_chance(sim, 300),
                                          .on_failure = policies[sim_random(sim, 5)]};
    sim->death_chance = 1U << sim_random(sim, 4);
    sim->settings.node_timeout_ms = NODE_TIMEOUT_MS;
    sim->settings.min_workers = 1 + sim_random(sim, (uint32_t)workers);
    sim->settings.settle_time_ms = sim_random(sim, 300);
    sim->main_role = sim->seed % 6 == 0 ? ROLE_SERVER : ROLE_WORKER;
    if (sim->main_role == ROLE_SERVER) {
        sim->settings.servers = workers;
        sim->settings.workers = 0;
    }
    sim_trace(sim, "%d workers, at least %d, %d servers, policy %d", (int)sim->settings.workers,
              (int)sim->settings.min_workers, (int)sim->settings.servers,
              (int)sim->settings.on_failure);
    host_start(sim);
    while (sim->now_ms < START_MS + STORM_MS)
        tick(sim);

    sim_trace(sim, "calm");
    sim->is_calm = true;
    for (int index = 0; index < ACTORS; index++) {
        if (sim->actors[index].is_cut_off)
            host_disconnect(sim, index);
        sim->actors[index].is_cut_off = false;
        actor_reconnect(sim, index);
    }
    do {
        EXPECT(sim, sim->now_ms < START_MS + STORM_MS + CALM_MS);
        tick(sim);
    } while (!has_recovered(sim));
    const uint64_t digest = state_digest(sim->scheduler);
    host_crash(sim);
    host_start(sim);
    EXPECT(sim, state_digest(sim->scheduler) == digest);
}

int main(int argc, char **argv)
{
    static struct sim sim;
    uint64_t states_seen[RUN_STATE_END] = {0};
    REQUIRE(argc == 3);
    const uint64_t first = strtoull(argv[1], NULL, 10);
    const uint64_t count = strtoull(argv[2], NULL, 10);
    for (uint64_t seed = first; seed < first + count; seed++) {
        sim = (struct sim){.seed = seed,
                           .random = seed * 0x9E3779B97F4A7C15,
                           .is_verbose = count == 1,
                           .now_ms = START_MS,
                           .store = memory_store_new(),
                           .acknowledged = acknowledged_new(),
                           .states_seen = states_seen};
        simulate(&sim);
        scheduler_free(sim.scheduler);
        sim.store->free(sim.store);
        acknowledged_free(sim.acknowledged);
    }
    printf("%" PRIu64 " seeds passed; times that a run became", count);
    for (enum run_state state = RUN_FORMING; state < RUN_STATE_END; state++)
        printf(" %s: %" PRIu64 "%s", run_state_name(state), states_seen[state],
               state + 1 < RUN_STATE_END ? "," : "\n");
    /* Check that every state was reached, since a simulation that misses some proves little. */
    for (enum run_state state = RUN_FORMING; count >= 1000 && state < RUN_STATE_END; state++)
        REQUIRE(states_seen[state] > 0);
    return EXIT_SUCCESS;
}
