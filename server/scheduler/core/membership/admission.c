#include "server/scheduler/core/membership/admission.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/forming_timeout.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/membership/node_lifecycle.h"
#include "server/scheduler/core/membership/rank_table.h"
#include "server/scheduler/core/membership/register_checks.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/runs/run_lifecycle.h"

/* Checks that the run has a slot for the node, or room for another spare. `replaced` is the node
 * with the same id, or NULL. */
static muster_status check_slot(const struct run *run, const struct registration *request,
                                const struct node *replaced, muster_error *error)
{
    const struct rank_table *table = &run->rank_tables[request->role];
    const bool frees_a_slot = replaced != NULL && (int32_t)replaced->role == request->role &&
                              (replaced->state == NODE_WAITING || replaced->state == NODE_ACTIVE);
    const int32_t held = request->is_launched ? 0 : run_held_slots(run, (enum role)request->role);
    const bool is_full = table->present - frees_a_slot + held >= table->size;
    const bool wants_rank = request->has_rank && request->rank < table->size;
    if (is_full && run->settings.on_failure == POLICY_ABORT)
        return error_blame(
            error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, -1,
            "job \"%s\" is full: it already has all %d of its %s, so node %s is one too many",
            run->job->name, table->size, role_plural((enum role)request->role), request->node_id);
    if (replaced == NULL && (is_full || (request->has_rank && !wants_rank)) &&
        (table->spares.count >= LIMIT_RUN_SPARES || run->scheduler->live_slots >= LIMIT_LIVE_NODES))
        return error_blame(error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, -1,
                           "job \"%s\" is full, and at the limit of %d spares or the scheduler at "
                           "that of %d nodes",
                           run->job->name, LIMIT_RUN_SPARES, LIMIT_LIVE_NODES);
    const struct node *holder =
        wants_rank && run->state == RUN_FORMING ? table->by_rank[request->rank] : NULL;
    if (holder != NULL && holder != replaced && !holder->is_rank_reserved)
        return error_set(error, MUSTER_ALREADY_EXISTS, "rank %d of job \"%s\" is taken by node %s",
                         request->rank, run->job->name, holder->id);
    return MUSTER_OK;
}

/* Marks a node as lost because a new process has its id. It has no rank by now, so there is no
 * event and no failure policy to apply. */
static void fence(struct node *replaced)
{
    struct cause cause = cause_of_node(replaced);
    rank_table_vacate(replaced);
    replaced->state = NODE_LOST;
    error_blame(&replaced->departure.fate, MUSTER_ABORTED, MUSTER_REASON_EVICTED, -1,
                "node %s was replaced by a new incarnation with the same id", replaced->id);
    cause.error = replaced->departure.fate;
    cause.error.reason = MUSTER_REASON_PEER_LOST;
    node_deactivate(replaced);
    generations_remove_node(replaced, &cause);
}

/* Takes the rank that this node asks for from a node that has it only as a launcher's
 * reservation. */
static void yield_reserved_rank(const struct node *node)
{
    struct rank_table *table = &node->run->rank_tables[node->role];
    const int32_t wanted_rank = node->requested_rank;
    struct node *holder =
        wanted_rank >= 0 && wanted_rank < table->size ? table->by_rank[wanted_rank] : NULL;
    if (holder == NULL || !holder->is_rank_reserved)
        return;
    table->by_rank[wanted_rank] = NULL;
    holder->requested_rank = -1;
    holder->is_rank_reserved = false;
    record_change(node->run, RECORD_NODE, holder);
}

/* Gives a rank to a node that joins a formed run, if one is free: the rank that its id had, else
 * the one that it asks for, else the lowest. */
static void rank_late_node(struct node *node, int32_t own_rank)
{
    const struct rank_table *table = &node->run->rank_tables[node->role];
    const int32_t wanted_rank = own_rank >= 0 ? own_rank : node->requested_rank;
    /* The ranks that the job needs come before those of a scale-out. */
    const bool has_gaps = table->present - table->newcomers < table->settled;
    const int32_t end = node->is_rank_reserved && !has_gaps ? table->size : table->settled;
    const bool is_free =
        wanted_rank >= 0 && wanted_rank < end && rank_table_holder(table, wanted_rank) == NULL;
    if (is_free || run_has_free_hole(node->run, node->role))
        rank_table_assign(node, is_free ? wanted_rank : -1);
}

static muster_status admit(struct run *run, const struct registration *request,
                           struct node *replaced, struct node **out, muster_error *error)
{
    struct node *node = *out = node_new(run, request);
    if (node == NULL)
        return error_no_memory(error);
    const int32_t own_rank = replaced != NULL && replaced->role == node->role ? replaced->rank : -1;
    if (replaced != NULL && !node_is_gone(replaced))
        fence(replaced);
    if (replaced != NULL)
        rank_table_replace(replaced, node);
    struct rank_table *table = &run->rank_tables[node->role];
    if (run->state == RUN_FORMING && (table->present == 0 || request->step_id[0] != '\0') &&
        strcmp(table->step_id, request->step_id) != 0) {
        TEXT_COPY(table->step_id, request->step_id);
        record_change(run, RECORD_RUN, run);
    }
    if (!rank_table_add(node)) {
        node_free(node);
        return error_no_memory(error);
    }
    liveness_renew(node);
    record_notable(run, RECORD_NODE, node);
    reservation_note_node(node);
    if (run->state == RUN_FORMING) {
        yield_reserved_rank(node);
        forming_set_deadlines(run, node->join_timeout_ms);
    } else {
        rank_late_node(node, own_rank);
    }
    rank_table_trim(run);
    return MUSTER_OK;
}

muster_status admission_start_run(struct scheduler *scheduler, const struct registration *stated,
                                  struct node **out, muster_error *error)
{
    struct registration request = *stated;
    reservation_inherit_settings(scheduler, &request);
    struct job_settings settings;
    muster_status status = registration_resolve_settings(&request, &settings, error);
    if (status != MUSTER_OK)
        return status;
    if (scheduler->live_runs >= LIMIT_LIVE_JOBS ||
        scheduler->live_slots + settings.workers + settings.servers > LIMIT_LIVE_NODES)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "the scheduler is at its limit of %d live jobs, or of %d nodes in them",
                         LIMIT_LIVE_JOBS, LIMIT_LIVE_NODES);

    struct run *run = run_new(scheduler, request.job, request.run_id, &settings);
    if (run == NULL)
        return error_no_memory(error);
    status = admit(run, &request, NULL, out, error);
    if (status == MUSTER_OK)
        membership_review(run);
    else
        run_forget(run);
    return status;
}

/* Returns the latest node with this id that has gone, or NULL. Unless `incarnation` is NULL, that
 * must match too. */
static const struct node *find_gone(const struct run *run, const char *id, const char *incarnation)
{
    const struct node *node = INDEX_FIND(&run->nodes_by_id, id, struct node, id);
    const struct list_entry *entry = run->retired.last;
    size_t left =
        LIMIT_RETIRED_NODES; /* Older nodes are kept only for the generations that name them. */
    while (node == NULL || !node_is_gone(node) || strcmp(node->id, id) != 0 ||
           (incarnation != NULL && strcmp(node->incarnation, incarnation) != 0)) {
        if (entry == NULL || left-- == 0)
            return NULL;
        node = entry->item;
        entry = entry->previous;
    }
    return node;
}

/* Whether the node would belong to the job's next run, rather than to what is left of this one. */
static bool is_too_late(const struct run *run, const struct registration *request,
                        const struct node *holder)
{
    const struct rank_table *table = &run->rank_tables[request->role];
    const int32_t finished = run->rank_tables[ROLE_WORKER].finished;
    if (run->settings.on_failure == POLICY_ABORT && holder == NULL)
        return finished + run->rank_tables[ROLE_SERVER].finished > 0;
    if (holder != NULL && !node_is_gone(holder))
        return holder->state == NODE_FINISHED;
    return run->have_workers_finished || (finished > 0 && table->present == table->size &&
                                          find_gone(run, request->node_id, NULL) == NULL);
}

/* Whether the node was started by another srun step, mpirun or torchrun than the run's nodes, and
 * must wait. A formed job that can recover takes such nodes as spares instead. */
static bool is_of_another_step(const struct run *run, const struct registration *request,
                               bool replaces)
{
    const struct rank_table *table = &run->rank_tables[request->role];
    return (run->state == RUN_FORMING || (run->settings.on_failure == POLICY_ABORT && !replaces)) &&
           table->present > 0 && step_ids_differ(table->step_id, request->step_id);
}

static muster_status check_newcomer(const struct run *run, const struct registration *request,
                                    const struct node *holder, muster_error *error)
{
    const bool is_held = holder != NULL && !node_is_gone(holder);
    const struct node *gone = is_held || request->incarnation[0] != '\0'
                                  ? find_gone(run, request->node_id, request->incarnation)
                                  : NULL;
    if (gone != NULL && is_held && gone->state == NODE_LOST)
        return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_EVICTED, -1,
                           "this incarnation of node %s was replaced", holder->id);
    if (gone != NULL)
        return error_copy(error, &gone->departure.fate);
    if (is_of_another_step(run, request, is_held))
        return error_set(
            error, MUSTER_UNAVAILABLE,
            "job \"%s\" has the nodes of %s; those of %s must wait, or name another job",
            run->job->name, run->rank_tables[request->role].step_id, request->step_id);
    if (is_too_late(run, request, holder))
        return error_set(error, MUSTER_UNAVAILABLE,
                         "job \"%s\" is finishing; its next run must wait for that",
                         run->job->name);
    return MUSTER_OK;
}

/* Admits the node in the place of `holder`, which may be NULL. If `holder` has a rank, it is lost.
 * If that loss ends the run, the new node starts the next. */
static muster_status admit_as_successor(struct run *run, const struct registration *request,
                                        struct node *holder, struct node **out, muster_error *error)
{
    if (holder != NULL && holder->state == NODE_ACTIVE)
        membership_cut_off(holder, "a new process registered with its id");
    if (!run_is_live(run)) {
        struct registration next = *request;
        next.settings = run->settings;
        return admission_start_run(run->scheduler, &next, out, error);
    }
    const muster_status status = admit(run, request, holder, out, error);
    membership_review(run);
    return status;
}

static muster_status check_run_id(const struct run *run, const struct registration *request,
                                  muster_error *error)
{
    if (request->run_id[0] == '\0' && run_id_is_doctors(run->id))
        return error_set(error, MUSTER_UNAVAILABLE,
                         "`muster doctor` is at work in job \"%s\"; its nodes must wait for that",
                         run->job->name);
    if (request->run_id[0] != '\0' && !run_is_named(run, request->run_id))
        return error_set(
            error, MUSTER_UNAVAILABLE,
            "run \"%s\" of job \"%s\" is still live; run \"%s\" must wait for it to end",
            run->unique_id, run->job->name, request->run_id);
    return MUSTER_OK;
}

/* Whether every node that is left has closed its event stream, or been told by its launcher to
 * stop. A launcher that came now as a replacement would be all that remained of the run. */
static bool is_being_deserted(const struct run *run)
{
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node_is_gone(node) || node->state == NODE_FINISHED || node->liveness.is_in_grace)
            continue;
        const struct launcher *launcher =
            launcher_find(run->scheduler, node->process.launcher_id, &node->identity);
        if (launcher == NULL || !launcher->is_stopping)
            return false;
    }
    return true;
}

muster_status admission_check_launcher(const struct run *run, const struct registration *request,
                                       muster_error *error)
{
    const struct node *holder = INDEX_FIND(&run->nodes_by_id, request->node_id, struct node, id);
    muster_status status = check_run_id(run, request, error);
    if (status == MUSTER_OK && (is_too_late(run, request, holder) || is_being_deserted(run)))
        status = error_set(error, MUSTER_UNAVAILABLE,
                           "job \"%s\" is ending; its next run must wait for that", run->job->name);
    if (status == MUSTER_OK)
        status = registration_check_agreement(run, request, error);
    return status == MUSTER_OK
               ? registration_check_fit(run->job->name, &run->settings, request, error)
               : status;
}

muster_status admission_join(struct run *run, const struct registration *request, struct node **out,
                             muster_error *error)
{
    muster_status status = check_run_id(run, request, error);
    if (status != MUSTER_OK)
        return status;

    struct node *holder = INDEX_FIND(&run->nodes_by_id, request->node_id, struct node, id);
    if (holder != NULL && !identity_equals(&holder->identity, request->identity))
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "node %s of job \"%s\" belongs to another identity than %s", holder->id,
                         run->job->name, identity_format(request->identity).text);
    if (holder != NULL && !node_is_gone(holder) &&
        strcmp(holder->incarnation, request->incarnation) == 0) {
        status = registration_check_agreement(run, request, error);
        if (status == MUSTER_OK)
            liveness_renew(holder);
        *out = holder;
        return status;
    }
    status = check_newcomer(run, request, holder, error);
    if (status == MUSTER_OK)
        status = registration_check_agreement(run, request, error);
    if (status == MUSTER_OK)
        status = registration_check_fit(run->job->name, &run->settings, request, error);
    if (status == MUSTER_OK && (holder == NULL || holder->state != NODE_ACTIVE))
        status = check_slot(run, request, holder, error);
    return status == MUSTER_OK ? admit_as_successor(run, request, holder, out, error) : status;
}
