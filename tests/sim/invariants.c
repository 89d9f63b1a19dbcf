#include "tests/sim/invariants.h"

#include <string.h>

#include "common/base/hash.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "tests/sim/host.h"

static bool has_rank(const struct node *node)
{
    return node->state == NODE_ACTIVE || node->state == NODE_FINISHED;
}

static void check_rank_table(const struct sim *sim, const struct run *run, enum role role)
{
    const struct rank_table *table = &run->rank_tables[role];
    struct rank_table counted = {0};
    uint64_t taken = 0;
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->role != role)
            continue;
        if (has_rank(node)) {
            EXPECT(sim, node->rank >= 0 && node->rank < table->size);
            EXPECT(sim, !(taken >> node->rank & 1) && table->by_rank[node->rank] == node);
            taken |= 1ULL << node->rank;
        }
        EXPECT(sim, has_rank(node) || node_is_gone(node) || node->rank == -1);
        EXPECT(sim, !node_is_gone(node) || (node->waiters.count == 0 && node->routes.count == 0 &&
                                            node->memberships.count == 0 && node->watcher == NULL));
        counted.present += has_rank(node) || node->state == NODE_WAITING;
        counted.newcomers += has_rank(node) && node->rank >= table->settled;
        counted.finished += node->state == NODE_FINISHED;
        counted.departing += node->is_departing;
        counted.spares.count += node->state == NODE_SPARE;
    }
    EXPECT(sim, counted.present == table->present && counted.newcomers == table->newcomers);
    EXPECT(sim, counted.finished == table->finished && counted.departing == table->departing);
    EXPECT(sim, counted.spares.count == table->spares.count);
    if (run->state == RUN_FORMING || run->have_workers_finished)
        return;
    EXPECT(sim, table->present == table->size || table->spares.count == 0);
    EXPECT(sim,
           run->state != RUN_READY || (table->present == table->size && table->departing == 0 &&
                                       table->settled == table->size));
}

static void check_run(const struct sim *sim, const struct run *run)
{
    const struct rank_table *table = &run->rank_tables[sim->main_role];
    const struct generation *world = table->world.latest;
    const bool has_workers = sim->main_role == ROLE_WORKER;
    const int64_t wanted = has_workers ? run->settings.workers : run->settings.servers;
    EXPECT(sim,
           has_workers || (run->settings.workers == 0 && run->rank_tables[ROLE_WORKER].size == 0));
    check_rank_table(sim, run, ROLE_WORKER);
    check_rank_table(sim, run, ROLE_SERVER);
    const bool shrinks = run->settings.on_failure == POLICY_SHRINK;
    const int64_t least = shrinks ? run->settings.min_workers : 1;
    EXPECT(sim, table->settled - table->departing >= least && wanted >= least);
    EXPECT(sim,
           run->state != RUN_READY || table->size == wanted || (shrinks && table->size < wanted));
    for (int32_t rank = 0; world != NULL && rank < world->size; rank++)
        EXPECT(sim, world->members[rank].node->state != NODE_LOST || world->members[rank].has_left);
    /* Whatever the run waits for has a deadline. */
    EXPECT(sim,
           (run->state != RUN_FORMING && run->state != RUN_DEGRADED) || run->deadline.order != 0);
    EXPECT(sim, run->change.kind == 0 || run->change.deadline.order != 0);
}

void check_state(struct sim *sim)
{
    const struct run *run = host_find_run(sim);
    if (run != NULL && run_is_live(run))
        check_run(sim, run);
    if (run != NULL && run->state == RUN_FINISHED) {
        LIST_EACH (const struct node, node, &run->nodes, in_run)
            EXPECT(sim, node->state == NODE_FINISHED || node_is_gone(node));
    }
    for (const struct call *call = sim->calls; call < sim->calls + sim->call_count; call++)
        EXPECT(sim, !call->is_open || call->request.verb == VERB_WATCH ||
                        sim->now_ms <= call->since_ms + WAIT_MS);
}

/* Hashes a few numbers. Callers add up the hashes of a list's items, so that the list's order does
 * not count. */
static uint64_t of_numbers(const uint64_t *numbers, size_t count)
{
    uint64_t hash = HASH_START;
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ hash >> 29 ^ numbers[i]) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

#define NUMBERS(...)                                                                               \
    of_numbers((const uint64_t[]){__VA_ARGS__},                                                    \
               sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))
#define N(value) ((uint64_t)(value))

static uint64_t of_text(const char *text)
{
    return hash_bytes(HASH_START, text, strlen(text));
}

static uint64_t of_error(const muster_error *error)
{
    return NUMBERS(N(error->status), N(error->reason), N(error->rank), of_text(error->message));
}

static uint64_t of_cause(const struct cause *cause)
{
    return NUMBERS(of_error(&cause->error), of_text(cause->node_id));
}

static uint64_t of_member(const struct member *member)
{
    const struct generation *generation = member->generation;
    uint64_t parts = 0;
    LIST_EACH (const struct instance, instance, &generation->instances, in_generation) {
        if (instance->is_resolved || instance->failure.status != MUSTER_OK)
            parts +=
                NUMBERS(of_text(instance->key), of_error(&instance->failure),
                        instance->terms.shape[0], of_text(instance->terms.arguments.algorithm));
    }
    for (const struct member *other = generation->members;
         other < generation->members + generation->size; other++)
        parts +=
            NUMBERS(N(other->rank), other->node->number, other->step, other->has_left,
                    other->has_left_cleanly, other->known.sequence, of_text(other->request_id));
    return NUMBERS(parts, N(member->rank), generation->number, generation->communicator_id,
                   of_text(generation->communicator_key), of_cause(&generation->failure),
                   generation->epoch, generation->step, N(generation->source_rank),
                   generation->is_copy_needed, generation->wants_report, N(generation->reports),
                   N(generation->holders), N(generation->task_count),
                   of_text(generation->group->key), generation->group->generation_count,
                   generation->group->latest == generation);
}

static uint64_t of_nodes(const struct list *nodes)
{
    uint64_t sum = 0;
    LIST_EACH (const struct node, node, nodes, in_run) {
        uint64_t parts = 0;
        LIST_EACH (const struct member, member, &node->memberships, in_node)
            parts += of_member(member);
        LIST_EACH (const struct request_receipt, receipt, &node->receipts, in_owner)
            parts += NUMBERS(receipt->number, of_text(receipt->request_id), N(receipt->result));
        sum += NUMBERS(
            parts, node->number, of_text(node->id), of_text(node->incarnation),
            of_text(node->lease), node->role, node->state, N(node->rank), N(node->requested_rank),
            node->prior_events, node->is_departing, node->is_retired, node->departure.is_evicted,
            of_error(&node->departure.fate), of_text(node->departure.successor),
            of_cause(&node->diagnosis.unseen_mismatch), node->member_count, node->routes.count,
            node->process.cpu_mask[0], N(node->process.pid), of_text(node->process.launcher_id));
    }
    return sum;
}

static uint64_t of_table(const struct entry_table *table)
{
    uint64_t sum = 0;
    LIST_EACH (const struct entry, entry, &table->entries, in_table) {
        if (entry->value != NULL)
            sum +=
                hash_bytes(of_text(entry->key) + (entry->owner != NULL ? entry->owner->number : 0),
                           entry->value, entry->size);
    }
    return NUMBERS(sum, table->count, table->bytes);
}

static uint64_t of_live_parts(const struct run *run)
{
    const struct size_change *change = &run->change;
    uint64_t sum =
        NUMBERS(change->kind, change->is_open_ended, change->is_applied, change->has_formed,
                N(change->timeout_ms), N(change->old_workers), change->sequence, N(run->slots));
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        const struct rank_table *table = &run->rank_tables[role];
        sum += NUMBERS(role, N(table->size), N(table->settled), N(table->present),
                       table->has_new_ranks, table->is_changing, table->resize_due_id,
                       table->world.generation_count);
        for (int32_t rank = 0; rank < table->size; rank++)
            sum +=
                NUMBERS(N(rank), table->by_rank[rank] != NULL ? table->by_rank[rank]->number : 0);
    }
    return sum;
}

static uint64_t of_run(const struct run *run)
{
    uint64_t parts = run_is_live(run) ? of_live_parts(run) : 0;
    LIST_EACH (const struct job_event, event, &run->event_log.kept, in_run)
        parts +=
            NUMBERS(event->sequence, N(event->time_ms), event->type, event->state, event->epoch,
                    N(event->workers), of_cause(&event->cause), event->communicator_id,
                    hash_bytes(N(event->code), event->data, event->data_size));
    LIST_EACH (const struct log_line, line, &run->job_log.kept, in_run)
        parts +=
            NUMBERS(line->sequence, of_text(line->text), of_text(line->node_id), N(line->rank));
    return NUMBERS(parts, run->number, of_text(run->unique_id), run->state, run->epoch,
                   hash_bytes(0, &run->settings, sizeof run->settings), run->have_workers_finished,
                   of_cause(&run->causes.first), of_cause(&run->causes.loss),
                   of_cause(&run->causes.group_failure), run->grouping.communicator_count,
                   run->event_log.total, run->job_log.total, N(run->ended_ms),
                   of_nodes(&run->nodes), of_nodes(&run->retired), of_table(&run->values),
                   of_table(&run->routes));
}

uint64_t state_digest(const struct scheduler *scheduler)
{
    uint64_t sum = 0;
    LIST_EACH (const struct job, job, scheduler_jobs(scheduler), in_scheduler) {
        LIST_EACH (const struct run, run, &job->runs, in_job)
            sum += of_run(run);
    }
    return sum;
}
