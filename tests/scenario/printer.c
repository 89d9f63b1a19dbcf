#include "tests/scenario/printer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "tests/support/unit.h"

static void fill(void *context UNUSED, uint8_t *bytes, size_t size)
{
    static uint64_t seed;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)unit_random(&seed, 256);
}

static void print_run(const struct run *run)
{
    const bool has_ranks = run_is_live(run) && run->state != RUN_FORMING;
    printf("job %s: %s", run->job->name, run_state_name(run->state));
    if (run->state == RUN_FORMING)
        printf(", run %s", strlen(run->id) < 12 ? run->unique_id : "(generated)");
    if (run->state == RUN_FAILED)
        printf(": %s", run->causes.first.error.message);
    if (has_ranks)
        printf(", epoch %" PRIu64 ":", run->epoch);
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (has_ranks && node->rank >= 0 && !node_is_gone(node))
            printf(" %s=%s%d", node->id, node->role == ROLE_SERVER ? "s" : "", node->rank);
    }
    printf("\n");
}

static void on_record(void *context UNUSED, const struct record *record)
{
    static const char *const states[] = {[NODE_FINISHED] = "finished",
                                         [NODE_LOST] = "lost",
                                         [NODE_LEAVING] = "leaving",
                                         [NODE_REMOVED] = "removed"};
    const struct node *node = record->item;
    if (record->kind == RECORD_RUN && record->change == RECORD_NOTABLE)
        print_run(record->run);
    if (record->kind == RECORD_RUN && record->change == RECORD_DROPPED)
        printf("job %s: a run is forgotten\n", record->run->job->name);
    if (record->kind != RECORD_NODE || record->change != RECORD_NOTABLE)
        return;
    if (node->state == NODE_ACTIVE)
        printf("node %s: takes rank %d\n", node->id, node->rank);
    else if (states[node->state] != NULL)
        printf("node %s: %s\n", node->id, states[node->state]);
}

static const char *answer(struct slot *slot)
{
    REQUIRE(slot->is_taken);
    slot->is_taken = false;
    return slot->actor->name;
}

static void on_formed(void *context UNUSED, void *caller, const struct member *member)
{
    const struct generation *generation = member->generation;
    printf("%s <- rank %d in %s, generation %" PRIu64 ", communicator %" PRIu64 ":", answer(caller),
           member->rank, generation->group->key, generation->number, generation->communicator_id);
    for (int32_t rank = 0; rank < generation->size; rank++)
        printf(generation->device_type[0] != '\0' ? " %s:%d" : " %s",
               generation->members[rank].node->id, generation->members[rank].device);
    if (generation->step > 0)
        printf("; step %" PRIu64 " is at rank %d%s%s", generation->step, generation->source_rank,
               generation->is_copy_needed ? ", to be copied" : "",
               generation->wants_report ? "; report when done" : "");
    printf("\n");
}

static void on_finished(void *context UNUSED, void *caller, const struct node *node,
                        bool have_all_finished)
{
    const char *unseen_mismatch = node->diagnosis.unseen_mismatch.error.message;
    printf("%s <- %s finished%s%s\n", answer(caller), have_all_finished ? "all" : "not all",
           unseen_mismatch[0] != '\0' ? ", but " : "", unseen_mismatch);
}

static void on_resolved(void *context UNUSED, void *caller, const struct instance *instance)
{
    const struct arguments *arguments = &instance->terms.arguments;
    printf("%s <- %s by %s, from rank %d\n", answer(caller), arguments->operation,
           arguments->algorithm, arguments->root);
}

static void on_pushed(void *context UNUSED, void *caller, const struct job_event *event)
{
    static const char *const types[] = {"",
                                        "job ready",
                                        "node lost",
                                        "group failed",
                                        "workers finished",
                                        "job finished",
                                        "job failed",
                                        "probe",
                                        "node left",
                                        "scaling started",
                                        "resize due",
                                        "scaling done",
                                        "rolled back"};
    const char *about = event->suspect != NULL ? event->suspect->id : event->cause.node_id;
    printf("%s <- event %" PRIu64 ": %s%s%s\n", ((struct slot *)caller)->actor->name,
           event->sequence, types[event->type], about[0] != '\0' ? ", " : "", about);
}

static void on_ended(void *context UNUSED, void *caller, const muster_error *error)
{
    if (error == NULL)
        printf("%s <- end of %s\n", answer(caller),
               ((struct slot *)caller)->launcher != NULL ? "the stream" : "events");
    else
        printf("%s <- %s: %s\n", answer(caller), error_status_name(error->status), error->message);
}

static void on_passed(void *context UNUSED, void *caller)
{
    printf("%s <- passed\n", answer(caller));
}

static void on_placed(void *context UNUSED, void *caller, const struct launcher *launcher)
{
    const struct launcher_placement *placement = &launcher->placement;
    printf("%s <- ranks", ((struct slot *)caller)->actor->name);
    for (int32_t local = 0; local < launcher->count; local++)
        printf(" %d", launcher->processes[local].rank);
    printf(" of %d, host %d of %d, master %s\n", placement->world_size, placement->group_rank,
           placement->group_world_size, placement->master.host);
}

static void on_still_waiting(void *context UNUSED, void *caller, const char *why)
{
    struct slot *slot = caller;
    if (strcmp(slot->waiting_message, why) != 0)
        printf("%s <- waiting: %s\n", slot->actor->name, why);
    TEXT_COPY(slot->waiting_message, why);
}

static void on_launch_failed(void *context UNUSED, void *caller, const struct cause *cause)
{
    printf("%s <- stop: %s\n", ((struct slot *)caller)->actor->name, cause->error.message);
}

const struct scheduler_effects printer_effects = {
    .random = fill,
    .record = on_record,
    .group_formed = on_formed,
    .finished = on_finished,
    .pushed = on_pushed,
    .ended = on_ended,
    .instance_resolved = on_resolved,
    .passed = on_passed,
    .placed = on_placed,
    .still_waiting = on_still_waiting,
    .launch_failed = on_launch_failed,
};
