#include "client/cli/run/recovery.h"

#include <sys/wait.h>

#include "client/cli/run/children.h"
#include "client/cli/run/placement.h"
#include "common/base/clock.h"
#include "common/base/text.h"

struct review {
    struct ranks *ranks;
    const struct launch *launch;
    struct relay *relay;
    const struct job_news *news;
};

static bool has_ended(const struct job_news *news)
{
    return news->is_ours && job_has_ended(news->state);
}

/* NULL if it may start again. Two processes with one id would fence each other for ever. */
static const char *find_objection(const struct review *review, int local)
{
    const enum standing standing = review->news->nodes[local].standing;
    if (standing == STANDING_REPLACED)
        return "another process has taken its place";
    if (standing == STANDING_EVICTED)
        return "an operator removed it";
    if (standing == STANDING_FINISHED || has_ended(review->news))
        return "its work is over";
    if (review->ranks->items[local].restarts == review->launch->restarts)
        return "it has used up --restarts";
    return review->news->is_unanswered ? "the scheduler does not answer" : NULL;
}

/* Only an answer that was asked for after its death says what became of a rank. */
static bool can_decide(const struct review *review, const struct rank *rank)
{
    const struct launch *launch = review->launch;
    if (review->news->asked_ns < rank->ended_ns)
        return false;
    return !review->news->is_unanswered || launch->is_private ||
           rank->restarts == launch->restarts ||
           (clock_now_ns() - rank->ended_ns) / 1000000 >=
               settings_number(&launch->settings, SETTING_SCHEDULER_TIMEOUT);
}

/* Whether the local rank has died or been restarted, and has yet to join the job again. */
static bool is_returning(const struct review *review, int local)
{
    const struct rank *rank = &review->ranks->items[local];
    if (rank->pid != 0)
        return rank->restarts > 0 && review->news->nodes[local].restarts != rank->restarts;
    return rank->is_undecided && find_objection(review, local) == NULL;
}

/* Sets the rank and the size that a restarted process will most likely get. Under `wait` it takes
 * its own rank back. Under `shrink` the others have closed ranks, so it comes after them. */
static void place_again(const struct review *review, int local)
{
    const struct job_news *news = review->news;
    struct placement *placement = review->launch->placement;
    if (!news->is_ours || news->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING ||
        news->nodes[local].rank < 0)
        return;
    placement->ranks[local] = news->nodes[local].rank;
    placement->world_size = news->wanted_size;
    if (news->policy != MUSTER__V1__FAILURE_POLICY__FAILURE_POLICY_SHRINK ||
        news->state == MUSTER__V1__JOB_STATE__JOB_STATE_DEGRADED)
        return;
    int ahead = news->present_size - news->nodes[local].has_rank;
    int behind = 0;
    for (int other = 0; other < review->ranks->count; other++) {
        if (other == local || !is_returning(review, other) || news->nodes[other].has_rank)
            continue;
        ahead += review->ranks->items[other].pid != 0;
        behind += review->ranks->items[other].pid == 0;
    }
    placement->ranks[local] = ahead;
    placement->world_size = MIN(ahead + 1 + behind, news->wanted_size);
}

static void decide(const struct review *review, int local)
{
    struct rank *rank = &review->ranks->items[local];
    const enum standing standing = review->news->nodes[local].standing;
    const char *objection = find_objection(review, local);
    char words[400] = "";
    text_append(words, sizeof words, "node %s-%d %s", review->launch->id, local,
                child_describe_end(rank->wait_status).text);
    rank->is_undecided = false;
    /* One that gives up after another has finished was most likely let down by that. */
    rank->is_lost =
        standing != STANDING_FINISHED &&
        (WIFSIGNALED(rank->wait_status) || review->news->finished_count == 0 ||
         standing != STANDING_PRESENT || review->news->nodes[local].restarts != rank->restarts ||
         review->news->nodes[local].is_silent);
    if (objection == NULL && standing != STANDING_REMOVED)
        place_again(review, local);
    muster_error error;
    if (standing == STANDING_REMOVED) {
        rank->failure_order = 0;
        relay_say(review->relay, "%s, after the job had let it go", words);
    } else if (objection != NULL && review->launch->restarts > 0) {
        relay_say(review->relay, "%s, and is not restarted: %s", words, objection);
    } else if (objection != NULL) {
        relay_say(review->relay, "%s", words);
    } else if (ranks_restart(review->ranks, review->launch, local, review->news->live_run,
                             &error) == MUSTER_OK) {
        relay_say(review->relay, "%s; restarted it (%d of %d)", words, rank->restarts,
                  review->launch->restarts);
    } else {
        relay_say(review->relay, "%s, and could not be restarted: %s", words, error.message);
    }
}

/* Whether the job has no more use for this running process. */
static bool is_abandoned(const struct review *review, int local)
{
    const struct node_news *node = &review->news->nodes[local];
    struct rank *rank = &review->ranks->items[local];
    const bool is_current = node->restarts == rank->restarts;
    /* One that comes too late would start the job's next run, and wait there alone. */
    rank->is_too_late |=
        has_ended(review->news) && !(is_current && (node->standing == STANDING_FINISHED ||
                                                    node->standing == STANDING_REMOVED));
    return rank->is_too_late || (is_current && node->is_silent);
}

static void look_after(const struct review *review, int local)
{
    const struct node_news *node = &review->news->nodes[local];
    struct rank *rank = &review->ranks->items[local];
    rank->has_finished |= node->standing == STANDING_FINISHED;
    if (rank->is_undecided && can_decide(review, rank)) {
        decide(review, local);
    } else if (rank->pid == 0 && rank->wait_status == 0 && !rank->is_accounted_for &&
               review->news->asked_ns >= rank->ended_ns) {
        rank->is_accounted_for = true;
        if (node->standing == STANDING_PRESENT && node->restarts == rank->restarts &&
            !review->news->is_unanswered)
            relay_say(
                review->relay,
                "node %s-%d exited without muster_node_finish, which the job takes for a loss",
                review->launch->id, local);
    } else if (rank->pid != 0 && node->is_silent && node->restarts == rank->restarts &&
               find_objection(review, local) == NULL) {
        relay_say(review->relay, "node %s-%d has fallen silent; killing it", review->launch->id,
                  local);
        ranks_signal_one(review->ranks, local, SIGKILL);
    }
}

/* A rank that was only scaled away says nothing about how the job went. */
static bool has_one_succeeded(const struct ranks *ranks)
{
    for (const struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        if (rank->pid == 0 && rank->wait_status == 0 && rank->has_finished)
            return true;
    }
    return false;
}

/* Under `abort`, some ranks doom the job without exiting in failure. */
static void find_trouble(const struct review *review, char *trouble, size_t capacity)
{
    const struct job_news *news = review->news;
    for (int local = 0; trouble[0] == '\0' && local < review->ranks->count; local++) {
        const bool is_running = review->ranks->items[local].pid != 0;
        if (is_running && news->nodes[local].is_silent && news->first_cause[0] != '\0')
            text_append(trouble, capacity, "the job failed: %s", news->first_cause);
        else if (!is_running && news->nodes[local].is_awaited)
            text_append(trouble, capacity,
                        "local rank %d (node %s-%d) exited without joining, so the job cannot form",
                        local, review->launch->id, local);
    }
}

/* Even under `abort`, a rank that was scaled away can fail nobody. */
static bool has_failed_rank(struct ranks *ranks, const struct job_news *news)
{
    bool has_one = false;
    for (int local = 0; local < ranks->count; local++) {
        struct rank *rank = &ranks->items[local];
        const enum standing standing = news->nodes[local].standing;
        if ((standing == STANDING_REMOVED || standing == STANDING_EVICTED) &&
            news->first_cause[0] == '\0')
            rank->failure_order = 0;
        has_one |= rank->failure_order > 0 && news->asked_ns >= rank->ended_ns;
    }
    return has_one;
}

enum outlook recovery_review(struct ranks *ranks, const struct launch *launch, struct relay *relay,
                             const struct job_news *news, char *trouble, size_t capacity)
{
    const struct review review = {ranks, launch, relay, news};
    if (!job_news_outlives_losses(news)) {
        find_trouble(&review, trouble, capacity);
        return has_failed_rank(ranks, news) || trouble[0] != '\0' || ranks->running == 0
                   ? OUTLOOK_STOP
                   : OUTLOOK_GO_ON;
    }
    if (news->is_ours && news->state == MUSTER__V1__JOB_STATE__JOB_STATE_FAILED) {
        text_append(trouble, capacity, "the job failed: %s", news->first_cause);
        return OUTLOOK_STOP;
    }
    int undecided = 0;
    int useful = 0;
    int finished = 0;
    int succeeded = 0;
    for (int local = 0; local < ranks->count; local++) {
        const struct rank *rank = &ranks->items[local];
        look_after(&review, local);
        const bool will_restart = rank->pid != 0 && find_objection(&review, local) == NULL;
        undecided += rank->is_undecided || (rank->pid == 0 && news->asked_ns < rank->ended_ns);
        useful += rank->pid != 0 &&
                  (!is_abandoned(&review, local) || (will_restart && !rank->is_too_late));
        finished += rank->pid == 0 && news->nodes[local].standing == STANDING_FINISHED;
        succeeded += rank->pid == 0 && rank->wait_status == 0;
    }
    if (undecided > 0)
        return OUTLOOK_GO_ON;
    if (useful == 0 && ranks->running > 0 && !has_ended(news) && !has_one_succeeded(ranks))
        text_append(trouble, capacity,
                    "the job has lost every rank that still runs here: they fell silent");
    if (useful == 0)
        return ranks->running == 0 ? OUTLOOK_OVER : OUTLOOK_STOP;

    /* Nobody else can come to a private run. */
    const bool is_forming = news->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING;
    if (!launch->is_private || !news->is_ours || news->is_unanswered ||
        (!is_forming && news->state != MUSTER__V1__JOB_STATE__JOB_STATE_DEGRADED))
        return OUTLOOK_GO_ON;
    if (is_forming && succeeded >= settings_number(&launch->settings, SETTING_WORKERS))
        return OUTLOOK_STOP;
    if (useful + finished >= news->least_workers)
        return OUTLOOK_GO_ON;
    text_append(trouble, capacity, "the job cannot go on: %s, and no process is left to come",
                news->waiting);
    return OUTLOOK_STOP;
}

void recovery_forgive(struct ranks *ranks, const struct job_news *news)
{
    const bool is_healthy = has_one_succeeded(ranks) && news->is_ours &&
                            news->state != MUSTER__V1__JOB_STATE__JOB_STATE_FAILED &&
                            news->state != MUSTER__V1__JOB_STATE__JOB_STATE_DEGRADED &&
                            news->state != MUSTER__V1__JOB_STATE__JOB_STATE_FORMING;
    for (struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        /* The job can end for the loss of one that gave up, before that one has exited. */
        const struct node_news *node = &news->nodes[rank - ranks->items];
        const bool gave_up = node->standing == STANDING_PRESENT && !node->is_silent &&
                             node->restarts == rank->restarts && !WIFSIGNALED(rank->wait_status);
        if ((rank->is_lost && is_healthy) || (rank->is_too_late && !gave_up))
            rank->failure_order = 0;
    }
}
