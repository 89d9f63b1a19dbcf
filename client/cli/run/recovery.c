#include "client/cli/run/recovery.h"

#include <sys/wait.h>

#include "client/cli/run/children.h"
#include "client/cli/run/placement.h"
#include "common/base/clock.h"
#include "common/base/text.h"

struct review {
    struct ranks *ranks;
    const struct launch *launch;
    struct output_copier *copier;
    const struct job_snapshot *snapshot;
};

static bool has_ended(const struct job_snapshot *snapshot)
{
    return snapshot->is_ours && job_has_ended(snapshot->state);
}

/* Returns why the rank may not be restarted, or NULL if it may. A replaced rank is not restarted,
 * because two processes with one node id would fence each other for ever. */
static const char *find_restart_obstacle(const struct review *review, int local)
{
    const enum presence presence = review->snapshot->nodes[local].presence;
    if (presence == PRESENCE_REPLACED)
        return "another process has taken its place";
    if (presence == PRESENCE_EVICTED)
        return "an operator removed it";
    if (presence == PRESENCE_FINISHED || has_ended(review->snapshot))
        return "its work is over";
    if (review->ranks->items[local].restarts == review->launch->restarts)
        return "it has used up --restarts";
    return review->snapshot->is_unanswered ? "the scheduler does not answer" : NULL;
}

/* Whether enough is known to decide about a dead rank. That takes a poll that began after the
 * death. If the poll went unanswered and a restart is possible, wait for a shared scheduler until
 * its timeout. */
static bool can_decide(const struct review *review, const struct rank *rank)
{
    const struct launch *launch = review->launch;
    if (review->snapshot->asked_ns < rank->ended_ns)
        return false;
    return !review->snapshot->is_unanswered || launch->is_private ||
           rank->restarts == launch->restarts ||
           (clock_now_ns() - rank->ended_ns) / 1000000 >=
               settings_number(&launch->settings, SETTING_SCHEDULER_TIMEOUT);
}

/* Whether the local rank has died or been restarted, and has yet to join the job again. */
static bool is_returning(const struct review *review, int local)
{
    const struct rank *rank = &review->ranks->items[local];
    if (rank->pid != 0)
        return rank->restarts > 0 && review->snapshot->nodes[local].restarts != rank->restarts;
    return rank->is_undecided && find_restart_obstacle(review, local) == NULL;
}

/* Sets the rank and the size that a restarted process will most likely get. Under `wait` it takes
 * its own rank back. Under `shrink` the others have been renumbered without a gap, so it comes
 * after them. */
static void place_again(const struct review *review, int local)
{
    const struct job_snapshot *snapshot = review->snapshot;
    struct placement *placement = review->launch->placement;
    if (!snapshot->is_ours || snapshot->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING ||
        snapshot->nodes[local].rank < 0)
        return;
    placement->ranks[local] = snapshot->nodes[local].rank;
    placement->world_size = snapshot->wanted_size;
    if (snapshot->policy != MUSTER__V1__FAILURE_POLICY__FAILURE_POLICY_SHRINK ||
        snapshot->state == MUSTER__V1__JOB_STATE__JOB_STATE_DEGRADED)
        return;
    int ahead = snapshot->present_size - snapshot->nodes[local].has_rank;
    int behind = 0;
    for (int other = 0; other < review->ranks->count; other++) {
        if (other == local || !is_returning(review, other) || snapshot->nodes[other].has_rank)
            continue;
        ahead += review->ranks->items[other].pid != 0;
        behind += review->ranks->items[other].pid == 0;
    }
    placement->ranks[local] = ahead;
    placement->world_size = MIN(ahead + 1 + behind, snapshot->wanted_size);
}

static void decide(const struct review *review, int local)
{
    struct rank *rank = &review->ranks->items[local];
    const enum presence presence = review->snapshot->nodes[local].presence;
    const char *obstacle = find_restart_obstacle(review, local);
    char words[400] = "";
    text_append(words, sizeof words, "node %s-%d %s", review->launch->id, local,
                child_describe_end(rank->wait_status).text);
    rank->is_undecided = false;
    /* If a rank exits with an error after another rank has finished, it most likely failed because
     * that rank left. That is a failure of the program, and not a loss that the job can survive. */
    rank->is_lost = presence != PRESENCE_FINISHED &&
                    (WIFSIGNALED(rank->wait_status) || review->snapshot->finished_count == 0 ||
                     presence != PRESENCE_PRESENT ||
                     review->snapshot->nodes[local].restarts != rank->restarts ||
                     review->snapshot->nodes[local].is_silent);
    if (obstacle == NULL && presence != PRESENCE_REMOVED)
        place_again(review, local);
    muster_error error;
    if (presence == PRESENCE_REMOVED) {
        rank->failure_order = 0;
        output_copier_print(review->copier, "%s, after the job had let it go", words);
    } else if (obstacle != NULL && review->launch->restarts > 0) {
        output_copier_print(review->copier, "%s, and is not restarted: %s", words, obstacle);
    } else if (obstacle != NULL) {
        output_copier_print(review->copier, "%s", words);
    } else if (ranks_restart(review->ranks, review->launch, local, review->snapshot->live_run,
                             &error) == MUSTER_OK) {
        output_copier_print(review->copier, "%s; restarted it (%d of %d)", words, rank->restarts,
                            review->launch->restarts);
    } else {
        output_copier_print(review->copier, "%s, and could not be restarted: %s", words,
                            error.message);
    }
}

/* Whether the job has no more use for this running process. */
static bool is_no_longer_needed(const struct review *review, int local)
{
    const struct node_snapshot *node = &review->snapshot->nodes[local];
    struct rank *rank = &review->ranks->items[local];
    const bool is_current = node->restarts == rank->restarts;
    /* A process that registers after the run has ended would start the job's next run, and wait
     * there alone. */
    rank->is_too_late |=
        has_ended(review->snapshot) && !(is_current && (node->presence == PRESENCE_FINISHED ||
                                                        node->presence == PRESENCE_REMOVED));
    return rank->is_too_late || (is_current && node->is_silent);
}

static void review_rank(const struct review *review, int local)
{
    const struct node_snapshot *node = &review->snapshot->nodes[local];
    struct rank *rank = &review->ranks->items[local];
    rank->has_finished |= node->presence == PRESENCE_FINISHED;
    if (rank->is_undecided && can_decide(review, rank)) {
        decide(review, local);
    } else if (rank->pid == 0 && rank->wait_status == 0 && !rank->is_accounted_for &&
               review->snapshot->asked_ns >= rank->ended_ns) {
        rank->is_accounted_for = true;
        if (node->presence == PRESENCE_PRESENT && node->restarts == rank->restarts &&
            !review->snapshot->is_unanswered)
            output_copier_print(
                review->copier,
                "node %s-%d exited without muster_node_finish, which the job takes for a loss",
                review->launch->id, local);
    } else if (rank->pid != 0 && node->is_silent && node->restarts == rank->restarts &&
               find_restart_obstacle(review, local) == NULL) {
        output_copier_print(review->copier, "node %s-%d has fallen silent; killing it",
                            review->launch->id, local);
        ranks_signal_one(review->ranks, local, SIGKILL);
    }
}

/* Whether some rank here finished its work and exited with 0. A rank that was only removed by
 * scaling does not count, since it says nothing about how the job went. */
static bool has_one_succeeded(const struct ranks *ranks)
{
    for (const struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        if (rank->pid == 0 && rank->wait_status == 0 && rank->has_finished)
            return true;
    }
    return false;
}

/* Finds a reason to stop under `abort`. A rank can doom the job without a failing exit, by falling
 * silent or by exiting before it joins. */
static void find_stop_reason(const struct review *review, char *stop_reason, size_t capacity)
{
    const struct job_snapshot *snapshot = review->snapshot;
    for (int local = 0; stop_reason[0] == '\0' && local < review->ranks->count; local++) {
        const bool is_running = review->ranks->items[local].pid != 0;
        if (is_running && snapshot->nodes[local].is_silent && snapshot->first_cause[0] != '\0')
            text_append(stop_reason, capacity, "the job failed: %s", snapshot->first_cause);
        else if (!is_running && snapshot->nodes[local].is_awaited)
            text_append(stop_reason, capacity,
                        "local rank %d (node %s-%d) exited without joining, so the job cannot form",
                        local, review->launch->id, local);
    }
}

/* Whether some rank has failed the job. Even under `abort`, a rank that was scaled away or evicted
 * does not count, unless the job has a first cause. */
static bool has_failed_rank(struct ranks *ranks, const struct job_snapshot *snapshot)
{
    bool has_one = false;
    for (int local = 0; local < ranks->count; local++) {
        struct rank *rank = &ranks->items[local];
        const enum presence presence = snapshot->nodes[local].presence;
        if ((presence == PRESENCE_REMOVED || presence == PRESENCE_EVICTED) &&
            snapshot->first_cause[0] == '\0')
            rank->failure_order = 0;
        has_one |= rank->failure_order > 0 && snapshot->asked_ns >= rank->ended_ns;
    }
    return has_one;
}

enum recovery_action recovery_review(struct ranks *ranks, const struct launch *launch,
                                     struct output_copier *copier,
                                     const struct job_snapshot *snapshot, char *stop_reason,
                                     size_t capacity)
{
    const struct review review = {
        .ranks = ranks, .launch = launch, .copier = copier, .snapshot = snapshot};
    if (!job_snapshot_survives_losses(snapshot)) {
        find_stop_reason(&review, stop_reason, capacity);
        return has_failed_rank(ranks, snapshot) || stop_reason[0] != '\0' || ranks->running == 0
                   ? RECOVERY_STOP
                   : RECOVERY_CONTINUE;
    }
    if (snapshot->is_ours && snapshot->state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED) {
        text_append(stop_reason, capacity, "the job failed: %s", snapshot->first_cause);
        return RECOVERY_STOP;
    }
    int undecided = 0;
    int useful = 0;
    int finished = 0;
    int succeeded = 0;
    for (int local = 0; local < ranks->count; local++) {
        const struct rank *rank = &ranks->items[local];
        review_rank(&review, local);
        const bool will_restart = rank->pid != 0 && find_restart_obstacle(&review, local) == NULL;
        undecided += rank->is_undecided || (rank->pid == 0 && snapshot->asked_ns < rank->ended_ns);
        useful += rank->pid != 0 &&
                  (!is_no_longer_needed(&review, local) || (will_restart && !rank->is_too_late));
        finished += rank->pid == 0 && snapshot->nodes[local].presence == PRESENCE_FINISHED;
        succeeded += rank->pid == 0 && rank->wait_status == 0;
    }
    if (undecided > 0)
        return RECOVERY_CONTINUE;
    if (useful == 0 && ranks->running > 0 && !has_ended(snapshot) && !has_one_succeeded(ranks))
        text_append(stop_reason, capacity,
                    "the job has lost every rank that still runs here: they fell silent");
    if (useful == 0)
        return ranks->running == 0 ? RECOVERY_DONE : RECOVERY_STOP;

    /* No other launcher can add nodes to a private run. */
    const bool is_forming = snapshot->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING;
    if (!launch->is_private || !snapshot->is_ours || snapshot->is_unanswered ||
        (!is_forming && snapshot->state != MUSTER__V1__JOB_STATE__JOB_STATE_DEGRADED))
        return RECOVERY_CONTINUE;
    if (is_forming && succeeded >= settings_number(&launch->settings, SETTING_WORKERS))
        return RECOVERY_STOP;
    if (useful + finished >= snapshot->least_workers)
        return RECOVERY_CONTINUE;
    text_append(stop_reason, capacity, "the job cannot go on: %s, and no process is left to come",
                snapshot->waiting);
    return RECOVERY_STOP;
}

void recovery_clear_survived_failures(struct ranks *ranks, const struct job_snapshot *snapshot)
{
    const bool is_healthy = has_one_succeeded(ranks) && snapshot->is_ours &&
                            snapshot->state != MUSTER__V1__JOB_STATE__JOB_STATE_FAILED &&
                            snapshot->state != MUSTER__V1__JOB_STATE__JOB_STATE_DEGRADED &&
                            snapshot->state != MUSTER__V1__JOB_STATE__JOB_STATE_FORMING;
    for (struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        /* A rank that gave up can end the job before its process has exited. It then looks too
         * late, but its failure must still count. */
        const struct node_snapshot *node = &snapshot->nodes[rank - ranks->items];
        const bool gave_up = node->presence == PRESENCE_PRESENT && !node->is_silent &&
                             node->restarts == rank->restarts && !WIFSIGNALED(rank->wait_status);
        if ((rank->is_lost && is_healthy) || (rank->is_too_late && !gave_up))
            rank->failure_order = 0;
    }
}
