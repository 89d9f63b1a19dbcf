#include "tests/sim/acknowledged.h"

#include <stdlib.h>
#include <string.h>

#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/services/table.h"
#include "tests/support/unit.h"

enum {
    MOST_RUNS = 64,
    MOST_ITEMS = 1024
};

/* What has been acknowledged in one run. */
struct run_history {
    uint64_t epoch;
    uint64_t nodes;
    uint64_t event_count;
    int64_t sum;
    int64_t adds_tried;
    uint64_t adders[MOST_ITEMS]; /* For each sum, which request got it. */
    uint64_t events[MOST_ITEMS]; /* The digest of each event. */
    uint64_t communicators[MOST_ITEMS];
};

struct world {
    uint64_t run;
    uint64_t communicator_id;
    uint64_t epoch;
    uint64_t nodes[ACTORS + 1];
    int32_t size;
    bool may_reorder;
};

struct acknowledged {
    struct run_history *runs[MOST_RUNS];
    struct world world; /* The latest world to form. */
};

static struct run_history *history_of(struct sim *sim, uint64_t run)
{
    EXPECT(sim, run < MOST_RUNS);
    struct run_history **run_history = &sim->acknowledged->runs[run];
    if (*run_history == NULL)
        *run_history = calloc(1, sizeof **run_history);
    REQUIRE(*run_history != NULL);
    return *run_history;
}

struct acknowledged *acknowledged_new(void)
{
    struct acknowledged *acknowledged = calloc(1, sizeof *acknowledged);
    REQUIRE(acknowledged != NULL);
    return acknowledged;
}

void acknowledged_free(struct acknowledged *acknowledged)
{
    for (size_t run = 0; run < MOST_RUNS; run++)
        free(acknowledged->runs[run]);
    free(acknowledged);
}

/* Records what a number stands for, and checks that it has never stood for anything else. */
static void enter_once(const struct sim *sim, uint64_t *items, int64_t number, uint64_t meaning)
{
    EXPECT(sim, number > 0 && number < MOST_ITEMS);
    EXPECT(sim, items[number] == 0 || items[number] == meaning);
    items[number] = meaning;
}

void acknowledged_add(struct sim *sim, const struct answer *answer)
{
    const enum verb verb = answer->request.verb;
    if (answer->run == 0)
        return;
    struct run_history *run_history = history_of(sim, answer->run);
    EXPECT(sim, answer->epoch >= run_history->epoch);
    run_history->epoch = answer->epoch;
    run_history->nodes = MAX(run_history->nodes, answer->node);
    if (answer->is_event) {
        enter_once(sim, run_history->events, answer->number, answer->digest);
        run_history->event_count = MAX(run_history->event_count, (uint64_t)answer->number);
    } else if (verb == VERB_WORLD || verb == VERB_GROUP) {
        enter_once(sim, run_history->communicators, answer->number, answer->digest);
    } else if (verb == VERB_ADD) {
        const uint64_t adder = answer->node << 32 | answer->request.id;
        enter_once(sim, run_history->adders, answer->number, adder);
        run_history->sum = MAX(run_history->sum, answer->number);
        for (int64_t sum = 1; sum <= run_history->sum; sum++)
            EXPECT(sim, (run_history->adders[sum] == adder) == (sum == answer->number));
    }
}

void acknowledged_note_add(struct sim *sim, uint64_t run)
{
    history_of(sim, run)->adds_tried++;
}

/* Allows the next world to reorder its members, because a rollback may move a newcomer down into a
 * lost rank. */
void acknowledged_note_rollback(struct sim *sim)
{
    sim->acknowledged->world.may_reorder = true;
}

void acknowledged_note_world(struct sim *sim, const struct generation *generation)
{
    struct world *last = &sim->acknowledged->world;
    struct world next = {.run = generation->group->run->number,
                         .communicator_id = generation->communicator_id,
                         .epoch = generation->epoch,
                         .size = generation->size};
    const bool follows = last->run == next.run;
    EXPECT(sim, !follows || next.communicator_id > last->communicator_id);
    EXPECT(sim, generation->size <= ACTORS + 1);
    int32_t place = 0;
    for (int32_t rank = 0; rank < next.size; rank++) {
        next.nodes[rank] = generation->members[rank].node->number;
        EXPECT(sim, generation->members[rank].node->rank == rank);
        for (int32_t old = 0; follows && !last->may_reorder && old < last->size; old++) {
            EXPECT(sim, last->nodes[old] != next.nodes[rank] || old >= place);
            place = last->nodes[old] == next.nodes[rank] ? old : place;
        }
    }
    const bool has_changed = memcmp(last->nodes, next.nodes, sizeof next.nodes) != 0;
    EXPECT(sim, !follows || next.epoch >= last->epoch + has_changed);
    *last = next;
}

void acknowledged_check(struct sim *sim)
{
    /* The latest world may have been lost before anyone heard of it. */
    sim->acknowledged->world.run = 0;
    const struct job *job = list_first(scheduler_jobs(sim->scheduler));
    const struct run *run = job != NULL ? list_first(&job->runs) : NULL;
    for (uint64_t number = 1; number < MOST_RUNS; number++) {
        const struct run_history *run_history = sim->acknowledged->runs[number];
        while (run != NULL && run->number < number)
            run = list_next(&run->in_job);
        if (run_history == NULL || run_history->nodes == 0)
            continue;
        EXPECT(sim, run != NULL && run->number == number);
        EXPECT(sim, run->epoch >= run_history->epoch &&
                        run->event_log.total >= run_history->event_count);
        EXPECT(sim, run->nodes.count + run->retired.count >= run_history->nodes);
        const struct entry *count = table_get(&run->values, "count");
        const int64_t sum = count != NULL ? strtoll((const char *)count->value, NULL, 10) : 0;
        EXPECT(sim, sum >= run_history->sum && sum <= run_history->adds_tried);
    }
}
