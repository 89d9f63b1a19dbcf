#include "server/scheduler/core/membership/blame.h"

#include <string.h>

#include "common/base/error.h"
#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run_state.h"

enum {
    /* A message that was cut short must keep this much of a failure's text to count as quoting it.
     * That covers the start of "rank 1 (node NAME)". */
    SHORTEST_QUOTE_BYTES = 24,
    /* A match of this length counts as a quotation, whatever follows it. */
    AMPLE_QUOTE_BYTES = 160
};

static bool quotes(const char *message, const char *failure)
{
    const size_t length = strlen(failure);
    const size_t least = MIN(length, SHORTEST_QUOTE_BYTES);
    const char *end = message + strlen(message);
    for (const char *at = message;
         length > 0 && (at = memmem(at, (size_t)(end - at), failure, least)) != NULL; at++) {
        size_t same = least;
        while (failure[same] != '\0' && at[same] == failure[same])
            same++;
        if (same == length || same >= AMPLE_QUOTE_BYTES || at[same] == '\0' ||
            strncmp(at + same, "...", 3) == 0)
            return true;
    }
    return false;
}

/* Follows the quotations in `message` back to the earliest failure since the job was last ready.
 * Returns NULL if the message quotes none. */
static const struct cause *find_quoted_failure(const struct run *run, const char *message)
{
    const struct cause *found = NULL;
    /* A group that was aborted before it had formed has no event. */
    if (quotes(message, run->causes.group_failure.error.message)) {
        found = &run->causes.group_failure;
        message = found->error.message;
    }
    for (const struct list_entry *entry = run->event_log.kept.last; entry != NULL;
         entry = entry->previous) {
        const struct job_event *event = entry->item;
        if (event->type == EVENT_JOB_READY)
            break;
        if (event->type == EVENT_GROUP_FAILED && quotes(message, event->cause.error.message)) {
            found = &event->cause;
            message = found->error.message;
        }
    }
    return found;
}

/* Returns the failure behind the recent abort of one of the node's communicators, or NULL. */
static const struct cause *find_recent_abort(const struct node *node)
{
    const struct run *run = node->run;
    for (const struct list_entry *entry = run->event_log.kept.last; entry != NULL;
         entry = entry->previous) {
        const struct job_event *event = entry->item;
        if (event->type == EVENT_JOB_READY ||
            run->scheduler->now_ms - event->time_ms > LIMIT_ABORT_BLAME_MS)
            break;
        if (event->type == EVENT_GROUP_FAILED &&
            event->communicator_id == node->diagnosis.aborted_communicator_id) {
            const struct cause *quoted = find_quoted_failure(run, event->cause.error.message);
            return quoted != NULL ? quoted : &event->cause;
        }
    }
    return NULL;
}

/* A communicator's failure numbers ranks within its group. This renumbers the culprit by its rank
 * in the job. */
static struct cause restate_for_job(const struct run *run, const struct cause *failure)
{
    struct cause cause = *failure;
    struct node *culprit = INDEX_FIND(&run->nodes_by_id, cause.node_id, struct node, id);
    cause.error.status = MUSTER_ABORTED;
    cause.error.rank = culprit != NULL ? culprit->rank : -1;
    if (cause.error.rank >= 0 && cause.error.rank != failure->error.rank)
        error_append(&cause.error, "; node %s is rank %d of the job", culprit->id, culprit->rank);
    return cause;
}

void blame_lose_exited(struct node *node, const char *why)
{
    const struct cause *abort = find_recent_abort(node);
    /* If the node itself aborted the communicator with the same words, the cause need not repeat
     * them. */
    if (abort == NULL ||
        (strcmp(abort->node_id, node->id) == 0 && quotes(abort->error.message, why))) {
        membership_lose(node, why);
        return;
    }
    struct cause origin = restate_for_job(node->run, abort);
    error_append(&origin.error, "; then %s was lost: %s", node_label_of(node).text, why);
    membership_lose_as_victim(node, why, &origin);
}

/* Replaces the scheduler's guess in the message with the true reason. Returns whether there was a
 * guess. */
static bool replace_guess(muster_error *error, const char *why)
{
    static const char *const guesses[] = {LOSS_STREAM_CLOSED, LOSS_PORT_CLOSED};
    for (size_t i = 0; i < COUNT_OF(guesses); i++) {
        const muster_error before = *error;
        const char *at = strstr(before.message, guesses[i]);
        if (at == NULL)
            continue;
        error->message[at - before.message] = '\0';
        error_append(error, "%s%s", why, at + strlen(guesses[i]));
        return true;
    }
    return false;
}

void blame_explain_loss(struct node *node, const char *why)
{
    struct run *run = node->run;
    if (!replace_guess(&node->departure.fate, why))
        return;
    record_change(run, RECORD_NODE, node);
    char loss[sizeof(struct node_label) + 16] = "";
    text_append(loss, sizeof loss, "%s was lost", node_label_of(node).text);
    struct cause *causes[] = {&run->causes.first, &run->causes.loss, &run->causes.group_failure};
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (strstr(causes[i]->error.message, loss) != NULL && replace_guess(&causes[i]->error, why))
            record_change(run, RECORD_RUN, run);
    }
}

/* Whether the cause says only that this node had finished, or had left a communicator. */
static bool is_departure_of(const struct cause *cause, const struct node *node)
{
    return cause->error.reason == MUSTER_REASON_PEER_FINISHED &&
           strcmp(cause->node_id, node->id) == 0;
}

void blame_fail_late(struct node *node, const char *why)
{
    struct run *run = node->run;
    const bool has_finished = node->state == NODE_FINISHED;
    struct cause cause = cause_of_node(node);
    error_blame(&cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, node->rank, "%s %s: %s",
                node_label_of(node).text, has_finished ? "failed after finishing" : "was lost",
                why);
    /* Peers that still needed this node may have failed the run before its own failure was known.
     */
    const bool failed_peers = is_departure_of(&run->causes.first, node) ||
                              is_departure_of(&run->causes.group_failure, node);
    if (failed_peers)
        error_append(&cause.error, "; its peers still needed it");
    if (run_is_live(run))
        run_fail(run, &cause);
    else if (run->state == RUN_FINISHED ? has_finished : failed_peers)
        run_correct_outcome(run, &cause);
}

void scheduler_fail(struct node *node, const char *message)
{
    struct run *run = node->run;
    muster_error words;
    error_set(&words, MUSTER_ABORTED, "%s", message[0] != '\0' ? message : "no reason given");
    if (node_is_gone(node) || node->diagnosis.failure_message != NULL)
        return;
    node->diagnosis.failure_message = strdup(words.message);

    const struct cause *quoted = find_quoted_failure(run, words.message);
    if (!run_is_live(run) || node->state == NODE_FINISHED) {
        if (!node->is_retired && (quoted == NULL || run->state != RUN_FAILED))
            blame_fail_late(node, words.message);
    } else if (quoted != NULL) {
        const struct cause origin = restate_for_job(run, quoted);
        membership_lose_as_victim(node, words.message, &origin);
    } else {
        blame_lose_exited(node, words.message);
    }
}
