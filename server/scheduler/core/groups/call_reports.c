#include "server/scheduler/core/groups/call_reports.h"

#include <inttypes.h>

#include "common/base/error.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/tensor/arguments.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/run_data.h"

static bool is_waiting(const struct member *member)
{
    return member->waited_at != 0 && member->waited_at == member->node->diagnosis.heartbeats;
}

/* Fails the generation if the two members have described the same call differently. */
static void compare(const struct member *member, const struct member *other)
{
    const struct call_report *ours = &member->known;
    const struct call_report *theirs = &other->known;
    if (ours->sequence != theirs->sequence || ours->sequence == 0)
        return;
    struct cause cause = cause_of_node(other->node);
    if (arguments_compare(ours->sequence, &ours->arguments, member->rank, &theirs->arguments,
                          other->rank, &cause.error) == MUSTER_OK &&
        ours->history != theirs->history)
        error_blame(&cause.error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, other->rank,
                    "ranks %d and %d disagreed on a call before #%" PRIu64,
                    MIN(member->rank, other->rank), MAX(member->rank, other->rank), ours->sequence);
    if (cause.error.status != MUSTER_OK)
        generation_fail(member->generation, &cause);
}

/* Notes a call that the member is waiting in, and returns whether there is a verdict on it.
 * Comparing it with the members that it waits for is enough: if ranks disagree on a call that some
 * are stuck in, then a stuck rank differs from one that it waits for. That one is in the call too,
 * or has passed it and is asked about it. */
static bool check_waiting_call(struct member *member, const struct call_report *call,
                               struct call_verdict *verdict)
{
    struct generation *generation = member->generation;
    const struct member *gone = NULL;
    if (call->sequence != 0)
        member->known = *call;
    if (call->sequence != 0 || !is_waiting(member))
        member->wait = *call;
    member->waited_at = member->node->diagnosis.heartbeats;

    for (size_t i = 0; i < call->waiting_count; i++) {
        if (call->waiting_for[i] < 0 || call->waiting_for[i] >= generation->size)
            continue;
        struct member *other = &generation->members[call->waiting_for[i]];
        compare(member, other);
        if (call->sequence != 0 && other->known.sequence != call->sequence) {
            other->asked_sequence = call->sequence;
            other->asked_by = member;
        }
        gone = gone == NULL && other->has_left ? other : gone;
    }
    const bool is_departure = generation->failure.error.status == MUSTER_OK && gone != NULL;
    *verdict = (struct call_verdict){.communicator_id = call->communicator_id,
                                     .cause = is_departure ? generation_describe_departure(gone)
                                                           : generation->failure,
                                     .is_departure = is_departure};
    return verdict->cause.error.status != MUSTER_OK;
}

size_t scheduler_report_calls(struct node *node, const struct call_report *calls, size_t count,
                              struct call_verdict *verdicts)
{
    size_t verdict_count = 0;
    node->diagnosis.heartbeats++;
    /* An ended run's status keeps showing where each node was. */
    if (run_is_live(node->run))
        node->diagnosis.call.communicator_id = 0;
    for (size_t i = 0; i < count; i++) {
        struct member *member;
        if (scheduler_find_member(node, calls[i].communicator_id, calls[i].device, &member, NULL) !=
            MUSTER_OK)
            continue;
        verdict_count += check_waiting_call(member, &calls[i], &verdicts[verdict_count]);
        if (node->diagnosis.call.communicator_id == 0 ||
            calls[i].elapsed_ms > node->diagnosis.call.elapsed_ms) {
            node->diagnosis.call = calls[i];
            TEXT_COPY(node->diagnosis.call_group, member->generation->group->key);
        }
    }
    return verdict_count;
}

size_t scheduler_take_questions(struct node *node, struct call_report *questions, size_t capacity)
{
    size_t count = 0;
    LIST_EACH (struct member, member, &node->memberships, in_node) {
        if (member->asked_sequence == 0 || count == capacity)
            continue;
        questions[count++] =
            (struct call_report){.communicator_id = member->generation->communicator_id,
                                 .device = member->device,
                                 .sequence = member->asked_sequence};
        member->asked_sequence = 0;
    }
    return count;
}

void scheduler_note_recalled_call(struct node *node, const struct call_report *call)
{
    struct member *member;
    if (scheduler_find_member(node, call->communicator_id, call->device, &member, NULL) !=
            MUSTER_OK ||
        member->asked_by == NULL)
        return;
    member->known = *call;
    compare(member->asked_by, member);
}

const struct member *calls_find_absent(const struct generation *generation)
{
    for (const struct member *member = generation->members;
         member < generation->members + generation->size; member++) {
        for (size_t i = 0; is_waiting(member) && i < member->wait.waiting_count; i++) {
            const int32_t rank = member->wait.waiting_for[i];
            if (rank >= 0 && rank < generation->size && !is_waiting(&generation->members[rank]))
                return &generation->members[rank];
        }
    }
    return NULL;
}

/* Compares the last call of a member that leaves without an error with those of the others. */
static void calls_conclude(struct member *member, const struct call_report *last_call)
{
    struct generation *generation = member->generation;
    member->known = *last_call;
    member->has_left_cleanly = true;
    generation_note_mismatch(member);
    if (generation->first_left_cleanly == NULL)
        generation->first_left_cleanly = member;

    const struct member *first = generation->first_left_cleanly;
    compare(member, first);
    if (first->known.sequence != last_call->sequence) {
        struct cause cause = cause_of_node(member->node);
        error_blame(&cause.error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, member->rank,
                    "ranks disagree on the number of calls: rank %d made %" PRIu64
                    ", rank %d made %" PRIu64,
                    first->rank, first->known.sequence, member->rank, last_call->sequence);
        generation_fail(generation, &cause);
    }
}

void scheduler_leave_group(struct node *node, const char *key, const char *request_id,
                           int32_t device, const struct call_report *last_call)
{
    struct member *member = generation_find_request(node, key, request_id, device);
    if (member == NULL)
        return;
    if (last_call != NULL)
        calls_conclude(member, last_call);

    generation_depart(member);
}
