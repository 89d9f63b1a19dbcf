#include "server/scheduler/core/launchers/rendezvous_review.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/launchers/attempt.h"
#include "server/scheduler/core/launchers/attempt_review.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/launcher_placement.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/launchers/rendezvous.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/membership/admission.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/membership/register_checks.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"

enum {
    DESCRIBE_MS = 1000, /* How often waiting launchers are told who is missing. */
    /* The shortest settle time after a failed attempt, which gives its launchers time to come
     * back. */
    RETURN_MS = 2000,
    HOSTS_SHOWN = 6
};

/* The waiting launchers of one role that could be placed together now. */
struct review {
    struct rendezvous *rendezvous;
    struct run *run; /* NULL if the launchers will start a new run. */
    enum role role;
    /* Whether this review tells the waiting launchers who is missing. */
    bool describes;
    struct launcher **launchers;
    size_t count;
    struct index by_host_number;  /* The chosen launchers that state a host number. */
    const struct launcher *first; /* The cached result of rendezvous_first_launcher. */
    int32_t size;
    int32_t free_slots;
    int32_t wanted_slots;
};

static bool is_overdue(const struct launcher *launcher)
{
    return launcher->rendezvous->clock_ms >= launcher->deadline_ms;
}

/* Tells the launcher why it waits, or refuses it if it has waited for its join timeout. */
static void keep_waiting(const struct review *review, struct launcher *launcher, const char *why)
{
    const struct scheduler_effects *effects = &review->rendezvous->scheduler->effects;
    if (is_overdue(launcher)) {
        muster_error error;
        error_blame(&error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                    "the job did not form in %s: %s", text_duration(launcher->join_timeout_ms).text,
                    why);
        launcher_end(launcher, &error);
    } else if (review->describes) {
        effects->still_waiting(effects->context, launcher->caller, why);
    }
}

/* Checks whether the launcher may join the job. MUSTER_UNAVAILABLE means that it must wait. */
static muster_status check_launcher(struct review *review, struct launcher *launcher,
                                    muster_error *error)
{
    const struct rendezvous *rendezvous = review->rendezvous;
    struct registration request = launcher_registration(launcher);
    const struct run *latest = rendezvous_latest_run(rendezvous);
    muster_status status =
        latest != NULL ? register_check_run_id(latest->job, request.run_id, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;
    if ((launcher->restart.is_wanted && attempt_of_role(rendezvous, launcher->role) != NULL) ||
        (launcher->restart.least_processes > 0 && review->run != NULL))
        return error_set(error, MUSTER_UNAVAILABLE,
                         "it is running without this host, which waits for the next attempt");
    if (review->run != NULL) {
        name_text first_id;
        launcher_node_id(launcher, 0, first_id);
        request.node_id = first_id;
        status = admission_check_launcher(review->run, &request, error);
        if (status == MUSTER_OK)
            launcher->settings = review->run->settings;
        return status;
    }
    if (review->first == NULL)
        review->first = rendezvous_first_launcher(rendezvous);
    const struct launcher *first = review->first;
    if (request.run_id[0] != '\0' && strcmp(request.run_id, first->run_id) != 0)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "launchers of another run of job \"%s\" came first; run \"%s\" must wait "
                         "for that to end",
                         request.job, request.run_id);
    status = registration_check_settings(request.job, &first->settings, &request, error);
    if (status == MUSTER_OK)
        status = registration_check_fit(request.job, &first->settings, &request, error);
    if (status == MUSTER_OK)
        launcher->settings = first->settings;
    return status;
}

static bool has_formed(const struct run *run)
{
    return run != NULL && run->state != RUN_FORMING;
}

static void count_free_slots(struct review *review, const struct launcher *launcher)
{
    const struct run *run = review->run;
    const bool is_new_launch = run == NULL && review->rendezvous->is_incomplete;
    review->size = run != NULL ? run->rank_tables[review->role].size
                               : launcher_role_size(launcher, &launcher->settings);
    const int32_t taken =
        (run != NULL ? run->rank_tables[review->role].present : 0) +
        (is_new_launch ? 0 : reservations_count(review->rendezvous, run, review->role));
    review->free_slots = MAX(review->size - taken, 0);
}

static bool is_losing_a_node(const struct run *run)
{
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->liveness.is_in_grace && node->state == NODE_ACTIVE)
            return true;
    }
    return false;
}

/* Refuses a launcher that does not fit beside those already chosen. */
static muster_status check_fit(const struct review *review, const struct launcher *launcher,
                               muster_error *error)
{
    const char *job = review->rendezvous->job;
    if (review->count > 0 && step_ids_differ(review->launchers[0]->step_id, launcher->step_id))
        return error_set(error, MUSTER_UNAVAILABLE, "the launchers of %s came first",
                         review->launchers[0]->step_id);
    const struct launcher *rival =
        INDEX_FIND(&review->by_host_number, launcher->host_key, struct launcher, host_key);
    if (rival != NULL)
        return error_set(error, MUSTER_ALREADY_EXISTS,
                         "--node-rank %d of job \"%s\" is taken by launcher %s",
                         launcher->host_number, job, rival->node_prefix);
    const int32_t room = review->free_slots - review->wanted_slots;
    if (launcher->settings.on_failure != POLICY_ABORT ||
        launcher_placement_slots_needed(launcher, review->run) <= room)
        return MUSTER_OK;
    if (launcher->restart.is_wanted && review->count > 0)
        return error_set(error, MUSTER_UNAVAILABLE,
                         "it is full, so this host waits for the next attempt");
    if (review->run != NULL && is_losing_a_node(review->run))
        return error_set(error, MUSTER_UNAVAILABLE,
                         "job \"%s\" is losing a node; its next run must wait for that", job);
    return error_blame(error, MUSTER_RESOURCE_EXHAUSTED, MUSTER_REASON_FULL, -1,
                       "job \"%s\" is full: it already has %d of its %d %s, so there is no room "
                       "for the %d of launcher %s",
                       job, review->size - room, review->size, role_plural(review->role),
                       launcher->count, launcher->node_prefix);
}

/* Under `abort`, a process that takes a ranked node's id ends the run and starts the next. Its
 * launcher needs ranks in that next run, so the old one ends now. */
static bool ends_run(const struct review *review, const struct launcher *launcher)
{
    struct run *run = review->run;
    for (int32_t local = 0;
         run != NULL && run->settings.on_failure == POLICY_ABORT && local < launcher->count;
         local++) {
        name_text id;
        launcher_node_id(launcher, local, id);
        struct node *holder = INDEX_FIND(&run->nodes_by_id, id, struct node, id);
        if (holder != NULL && holder->state == NODE_ACTIVE &&
            identity_equals(&holder->identity, &launcher->identity)) {
            membership_lose(holder, "a new launcher came with its id");
            return true;
        }
    }
    return false;
}

/* Chooses the launchers that can be placed together, and refuses or informs the rest. Returns false
 * if the run has changed, so that the review must start again. */
static bool choose_launchers(struct review *review)
{
    LIST_EACH (struct launcher, launcher, &review->rendezvous->launchers, in_rendezvous) {
        if (launcher->state != LAUNCHER_WAITING || launcher->role != review->role)
            continue;
        muster_error error;
        muster_status status = check_launcher(review, launcher, &error);
        if (status == MUSTER_OK && ends_run(review, launcher))
            return false;
        if (status == MUSTER_OK && review->count == 0)
            count_free_slots(review, launcher);
        if (status == MUSTER_OK)
            status = check_fit(review, launcher, &error);
        if (status == MUSTER_OK && launcher->host_number >= 0 &&
            !index_add(&review->by_host_number, launcher->host_key))
            status = error_no_memory(&error);
        if (status != MUSTER_OK && launcher == review->first)
            review->first = NULL;
        if (status == MUSTER_OK) {
            review->launchers[review->count++] = launcher;
            review->wanted_slots += launcher_placement_slots_needed(launcher, review->run);
        } else if (status == MUSTER_UNAVAILABLE) {
            keep_waiting(review, launcher, error.message);
        } else {
            launcher_end(launcher, &error);
        }
    }
    return true;
}

static int32_t count_here(const struct review *review)
{
    return review->size - review->free_slots + review->wanted_slots;
}

/* Whether every chosen launcher states a range of sizes, and together they reach each one's
 * minimum. */
static bool is_range_met(const struct review *review)
{
    for (size_t i = 0; i < review->count; i++) {
        const int32_t least = review->launchers[i]->restart.least_processes;
        if (least == 0 || review->wanted_slots < least)
            return false;
    }
    return true;
}

static int64_t settle_time_ms(const struct launcher *launcher)
{
    const bool follows_attempt = launcher->restart.number > 0 || launcher->is_late;
    return MAX(launcher->settings.settle_time_ms, follows_attempt ? RETURN_MS : 0);
}

/* Whether the job may start below its full size. That needs the policy `shrink` or a range of
 * sizes, and either a pause in arrivals or the join timeout. */
static bool may_start_with_fewer(const struct review *review)
{
    const struct rendezvous *rendezvous = review->rendezvous;
    const struct job_settings *settings = &review->launchers[0]->settings;
    const enum role main_role = settings->workers > 0 ? ROLE_WORKER : ROLE_SERVER;
    const bool may_shrink = settings->on_failure == POLICY_SHRINK && review->role == main_role &&
                            count_here(review) >= settings->min_workers;
    if (!may_shrink && !is_range_met(review))
        return false;
    bool is_due =
        rendezvous->clock_ms - rendezvous->arrived_ms >= settle_time_ms(review->launchers[0]);
    for (size_t i = 0; i < review->count; i++)
        is_due |= is_overdue(review->launchers[i]);
    return is_due;
}

static bool can_place(const struct review *review)
{
    if (has_formed(review->run))
        return true;
    /* Other launchers have been told a smaller size. The run forms with that size, and then
     * grows. */
    if ((review->run != NULL || !review->rendezvous->is_incomplete) &&
        reservations_have_settled(review->rendezvous, review->run) &&
        reservations_count(review->rendezvous, review->run, review->role) > 0)
        return false;
    return review->wanted_slots >= review->free_slots || may_start_with_fewer(review);
}

static struct description describe_missing(const struct review *review)
{
    struct description out = {""};
    const int32_t here = MIN(count_here(review), review->size);
    text_append(out.text, sizeof out.text, "%d of %d %s are here (", here, review->size,
                role_plural(review->role));
    int32_t shown = 0;
    for (size_t i = 0; i < MIN(review->count, HOSTS_SHOWN); i++) {
        const struct launcher *launcher = review->launchers[i];
        text_append(out.text, sizeof out.text, "%s%d on %.40s", i > 0 ? ", " : "", launcher->count,
                    launcher->locality[0] != '\0' ? launcher->locality : launcher->node_prefix);
        shown += launcher->count;
    }
    if (here > shown)
        text_append(out.text, sizeof out.text, " and %d more", here - shown);
    if (here < review->size)
        text_append(out.text, sizeof out.text, "), and %d %s missing", review->size - here,
                    review->size - here == 1 ? "is" : "are");
    else
        text_append(out.text, sizeof out.text, "), but the job starts with those that came first");
    return out;
}

static void start_new_launch(struct rendezvous *rendezvous)
{
    LIST_EACH (struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->state == LAUNCHER_CURRENT)
            launcher_set_state(launcher, LAUNCHER_FORMER);
    }
    rendezvous->is_incomplete = false;
}

/* Makes an attempt from the launchers that have restart terms. Returns false if memory ran out. */
static bool begin_attempt(const struct review *review)
{
    struct attempt *attempt = NULL;
    for (size_t i = 0; i < review->count; i++) {
        if (!review->launchers[i]->restart.is_wanted)
            continue;
        attempt = attempt != NULL ? attempt : attempt_new(review->rendezvous, review->role);
        if (attempt == NULL)
            return false;
        attempt->size++;
        attempt_add(attempt, review->launchers[i]);
    }
    /* The launchers that are left out wait for the attempt after this one. */
    LIST_EACH (struct launcher, launcher, &review->rendezvous->launchers, in_rendezvous) {
        if (attempt == NULL || !launcher->restart.is_wanted || launcher->role != review->role ||
            launcher->attempt != NULL)
            continue;
        launcher->is_late = true;
        attempt->number = MAX(attempt->number, launcher->restart.number);
    }
    return true;
}

static void place_or_wait(const struct review *review)
{
    struct rendezvous *rendezvous = review->rendezvous;
    const struct scheduler_effects *effects = &rendezvous->scheduler->effects;
    if (!can_place(review)) {
        const struct description missing = describe_missing(review);
        for (size_t i = 0; i < review->count; i++)
            keep_waiting(review, review->launchers[i], missing.text);
        return;
    }
    if (review->run == NULL && rendezvous->is_incomplete)
        start_new_launch(rendezvous);
    muster_error no_memory;
    error_no_memory(&no_memory);
    const bool is_assigned = launcher_placement_assign(rendezvous, review->run, review->launchers,
                                                       review->count, review->free_slots) &&
                             begin_attempt(review);
    for (size_t i = 0; i < review->count; i++) {
        struct launcher *launcher = review->launchers[i];
        if (is_assigned) {
            launcher_set_state(launcher, LAUNCHER_CURRENT);
            launcher->placed_ms = rendezvous->scheduler->now_ms;
            effects->placed(effects->context, launcher->caller, launcher);
        } else {
            launcher_end(launcher, &no_memory);
        }
    }
}

static void review_role(struct rendezvous *rendezvous, enum role role, bool describes)
{
    /* If memory has run out, the next review tries again. */
    struct launcher **launchers = calloc(rendezvous->waiting_count, sizeof(struct launcher *));
    if (launchers == NULL)
        return;
    struct review review;
    bool is_chosen;
    do {
        review = (struct review){.rendezvous = rendezvous,
                                 .run = rendezvous_live_run(rendezvous),
                                 .role = role,
                                 .describes = describes,
                                 .launchers = launchers};
        is_chosen = choose_launchers(&review);
        for (size_t i = 0; i < review.count; i++)
            index_remove(&review.by_host_number, launchers[i]->host_key);
    } while (!is_chosen);
    if (review.count > 0)
        place_or_wait(&review);
    free(launchers);
}

/* How long until a launcher's wait could end by itself, or it should be told again why it waits. */
static int64_t next_review_delay_ms(const struct rendezvous *rendezvous)
{
    int64_t delay_ms = rendezvous->described_ms + DESCRIBE_MS - rendezvous->scheduler->now_ms;
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        const int64_t dues_ms[] = {launcher->deadline_ms,
                                   rendezvous->arrived_ms + settle_time_ms(launcher)};
        for (size_t i = 0; launcher->state == LAUNCHER_WAITING && i < COUNT_OF(dues_ms); i++) {
            if (dues_ms[i] > rendezvous->clock_ms)
                delay_ms = MIN(delay_ms, dues_ms[i] - rendezvous->clock_ms);
        }
    }
    return MAX(delay_ms, rendezvous_pause_ms(rendezvous));
}

void rendezvous_review(struct timer *timer)
{
    struct rendezvous *rendezvous = CONTAINER_OF(timer, struct rendezvous, review);
    struct scheduler *scheduler = rendezvous->scheduler;
    rendezvous->reviewed_ms = scheduler->now_ms;
    attempts_review(rendezvous);
    /* Slots that were held for a launcher's processes may have come free for spares. */
    struct run *latest = rendezvous_latest_run(rendezvous);
    if (latest != NULL && (latest->state == RUN_FORMING || run_keeps_spares_waiting(latest)))
        membership_review(latest);

    rendezvous_read_clock(rendezvous);
    const bool describes = scheduler->now_ms - rendezvous->described_ms >= DESCRIBE_MS;
    if (describes)
        rendezvous->described_ms = scheduler->now_ms;
    for (enum role role = ROLE_WORKER; role < ROLE_END && rendezvous->waiting_count > 0; role++)
        review_role(rendezvous, role, describes);

    if (rendezvous->launchers.count == 0)
        rendezvous_free(rendezvous);
    else if (rendezvous->waiting_count == 0)
        timer_heap_cancel(&scheduler->timers, timer);
    else
        timer_heap_set(&scheduler->timers, timer,
                       scheduler->now_ms + next_review_delay_ms(rendezvous), rendezvous_review);
}
