#include "server/scheduler/core/launchers/reservation.h"

#include <string.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/membership/register_checks.h"

/* Whether the launcher was placed for a job of the size that this forming run has. */
static bool fits_run(const struct launcher *launcher, const struct run *run)
{
    return launcher_role_size(launcher, &launcher->settings) ==
           run->rank_tables[launcher->role].size;
}

bool reservation_is_held(const struct launcher *launcher, const struct launcher_process *process,
                         const struct run *run)
{
    if (launcher->state != LAUNCHER_CURRENT || launcher->has_own_ids ||
        process->rank >= launcher->placement.world_size || process->ended_restarts >= 0)
        return false;
    if (run == NULL)
        return process->joined_run == 0;
    return process->joined_run != run->number &&
           (run->state == RUN_FORMING
                ? fits_run(launcher, run)
                : process->rank < run->rank_tables[launcher->role].size &&
                      rank_table_holder(&run->rank_tables[launcher->role], process->rank) == NULL);
}

int32_t reservations_count(const struct rendezvous *rendezvous, const struct run *run,
                           enum role role)
{
    int32_t count = 0;
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        for (int32_t local = 0; launcher->state == LAUNCHER_CURRENT && launcher->role == role &&
                                local < launcher->count;
             local++)
            count += reservation_is_held(launcher, &launcher->processes[local], run);
    }
    return count;
}

int32_t run_held_slots(const struct run *run, enum role role)
{
    const struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    return rendezvous != NULL && run->state == RUN_FORMING
               ? reservations_count(rendezvous, run, role)
               : 0;
}

static bool holds_a_slot(const struct launcher *launcher, const struct run *run)
{
    for (int32_t local = launcher->count - 1; local >= 0; local--) {
        if (reservation_is_held(launcher, &launcher->processes[local], run))
            return true;
    }
    return false;
}

/* The search resumes where it last stopped, because it is repeated at each node's arrival. */
bool run_holds_a_slot(const struct run *run, enum role role)
{
    struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    if (rendezvous == NULL || run->state != RUN_FORMING)
        return false;
    const struct launcher *launcher = rendezvous->held_hint;
    for (size_t left = rendezvous->launchers.count; left > 0; left--) {
        launcher = launcher != NULL ? launcher : list_first(&rendezvous->launchers);
        if (launcher->role == role && holds_a_slot(launcher, run)) {
            rendezvous->held_hint = launcher;
            return true;
        }
        launcher = list_next(&launcher->in_rendezvous);
    }
    return false;
}

bool run_has_free_hole(const struct run *run, enum role role)
{
    const struct rank_table *table = &run->rank_tables[role];
    const struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    int32_t holes = table->size - table->present;
    if (holes == 0 || rendezvous == NULL || run->settings.on_failure != POLICY_WAIT)
        return holes > 0;
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->role != role ||
            run->scheduler->now_ms - launcher->placed_ms >= LIMIT_RESERVATION_MS)
            continue;
        for (int32_t local = 0; local < launcher->count; local++)
            holes -= reservation_is_held(launcher, &launcher->processes[local], run);
    }
    return holes > 0;
}

bool run_keeps_spares_waiting(const struct run *run)
{
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        const struct rank_table *table = &run->rank_tables[role];
        if (run_is_live(run) && run->state != RUN_FORMING && table->present < table->size &&
            table->spares.count > 0)
            return true;
    }
    return false;
}

bool reservations_have_settled(const struct rendezvous *rendezvous, const struct run *run)
{
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->state == LAUNCHER_CURRENT && !launcher->has_own_ids &&
            (run == NULL || fits_run(launcher, run)) &&
            launcher->placement.world_size < launcher_role_size(launcher, &launcher->settings))
            return true;
    }
    return false;
}

static bool states_another_size(const struct launcher *launcher, const struct registration *request)
{
    const int64_t size =
        launcher->role == ROLE_SERVER ? request->settings.servers : request->settings.workers;
    return size > 0 && size != launcher_role_size(launcher, &launcher->stated) &&
           size != launcher_role_size(launcher, &launcher->settings);
}

static bool can_have_rank(const struct launcher *launcher, const struct launcher_process *process,
                          const struct registration *request)
{
    const struct run *run = rendezvous_live_run(launcher->rendezvous);
    if (request->has_rank || process->rank >= launcher->placement.world_size ||
        states_another_size(launcher, request))
        return false;
    if (run == NULL)
        return process->rank < launcher_role_size(launcher, &launcher->stated) &&
               process->rank < launcher_role_size(launcher, &launcher->settings);
    const struct rank_table *table = &run->rank_tables[launcher->role];
    if (process->rank >= table->size)
        return false;
    if (run->state != RUN_FORMING)
        return process->joined_run != run->number;

    const struct node *holder = table->by_rank[process->rank];
    if (!fits_run(launcher, run) || holder != NULL)
        return holder != NULL && strcmp(holder->id, request->node_id) == 0;
    /* A process that was restarted gave its slot up, and a spare may have taken it. */
    return process->ended_restarts < 0 ||
           table->present + run_held_slots(run, launcher->role) < table->size;
}

/* The number after the dot in a process's launcher id. */
static int64_t restarts_of(const char *launcher_id)
{
    const char *dot = strchr(launcher_id, '.');
    int64_t restarts = INT32_MAX;
    if (dot != NULL)
        parse_integer(dot + 1, 0, INT32_MAX, &restarts, NULL);
    return restarts;
}

muster_status reservation_apply(struct scheduler *scheduler, struct registration *request,
                                muster_error *error)
{
    struct launcher *launcher = launcher_find(scheduler, request->launcher_id, request->identity);
    if (launcher == NULL || launcher->state == LAUNCHER_WAITING ||
        strcmp(launcher->rendezvous->job, request->job) != 0)
        return MUSTER_OK;
    request->is_launched = true;
    const struct launcher_process *process = launcher_find_process(launcher, request->node_id);
    if (process == NULL || (int32_t)launcher->role != request->role)
        return MUSTER_OK;

    /* Without these refusals, the process would start a run that nobody else joins, and that run
     * would block the next launch. */
    if (restarts_of(request->launcher_id) <= process->ended_restarts)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "the launcher has reported that the process of node %s has ended",
                         request->node_id);
    if (launcher->failure.error.status != MUSTER_OK && process->joined_run == 0)
        return error_copy(error, &launcher->failure.error);

    if (launcher->attempt != NULL && launcher->attempt->state == ATTEMPT_FAILED)
        return error_copy(error, &launcher->attempt->failure.error);

    if (can_have_rank(launcher, process, request)) {
        request->has_rank = request->is_rank_reserved = true;
        request->rank = process->rank;
    }
    return MUSTER_OK;
}

void reservation_inherit_settings(const struct scheduler *scheduler, struct registration *request)
{
    const struct rendezvous *rendezvous = rendezvous_find(scheduler, request->job);
    if (rendezvous == NULL)
        return;
    const struct launcher *own = launcher_find(scheduler, request->launcher_id, request->identity);
    const struct launcher *first = rendezvous_first_launcher(rendezvous);
    const struct launcher *source = request->is_launched && own != NULL ? own : first;
    if (source == NULL ||
        (request->run_id[0] != '\0' && strcmp(request->run_id, source->run_id) != 0) ||
        registration_check_settings(request->job, &source->settings, request, NULL) != MUSTER_OK)
        return;
    request->settings = source->settings;
    if (request->run_id[0] == '\0' && first != NULL && source->state != LAUNCHER_FORMER)
        request->run_id = first->run_id;
}

void reservation_note_node(const struct node *node)
{
    const struct run *run = node->run;
    struct rendezvous *rendezvous = rendezvous_find(run->scheduler, run->job->name);
    if (rendezvous != NULL && rendezvous->waiting_count > 0)
        rendezvous->arrived_ms = rendezvous_read_clock(rendezvous);

    struct launcher *launcher =
        launcher_find(run->scheduler, node->process.launcher_id, &node->identity);
    if (launcher == NULL || launcher->state == LAUNCHER_WAITING)
        return;
    struct launcher_process *process = launcher_find_process(launcher, node->id);
    if (launcher->rendezvous != rendezvous) {
        TEXT_COPY(launcher->other_job, run->job->name);
        process = NULL;
    } else {
        launcher_set_state(launcher, LAUNCHER_CURRENT);
        launcher->failure = (struct cause){0};
        launcher->failed_run = 0;
        if (launcher->attempt != NULL)
            launcher->attempt->run_number = run->number;
    }
    if (process != NULL && node->role == launcher->role)
        process->joined_run = run->number;
    else
        launcher->has_own_ids = true;
}
