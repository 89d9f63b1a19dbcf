/* What heartbeats say about collectives. Ranks that never exchange a byte cannot find out for
 * themselves that they disagree, or that the other has gone. */
#include "server/scheduler/parts.h"

/* Ranks that are stuck in one call wait for each other in a circle. If their arguments differ,
 * they differ between some rank and one that it waits for. */
static void compare_with(struct member *member, const struct member *other)
{
    struct cause cause = cause_of_node(other->node);
    if (other->call_sequence == member->call_sequence && other->call_sequence != 0 &&
        arguments_compare(member->call_sequence, &member->call_arguments, member->rank,
                          &other->call_arguments, other->rank, &cause.error) != MUSTER_OK)
        generation_fail(member->generation, &cause);
}

static bool judge(struct member *member, const struct call_report *call, struct verdict *verdict)
{
    const struct generation *generation = member->generation;
    const struct member *gone = NULL;
    member->call_sequence = call->sequence;
    member->call_arguments = call->arguments;
    for (size_t i = 0; i < call->waiting_count; i++) {
        if (call->waiting_for[i] < 0 || call->waiting_for[i] >= generation->size)
            continue;
        const struct member *other = &generation->members[call->waiting_for[i]];
        compare_with(member, other);
        if (gone == NULL && (other->has_left || other->node->state == NODE_FINISHED))
            gone = other;
    }

    *verdict =
        (struct verdict){.communicator_id = call->communicator_id, .cause = generation->failure};
    if (verdict->cause.error.status == MUSTER_OK && gone != NULL) {
        verdict->is_departure = true;
        verdict->cause = cause_of_node(gone->node);
        error_blame(&verdict->cause.error, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, gone->rank,
                    "rank %d (node %s) has %s", gone->rank, gone->node->id,
                    gone->node->state == NODE_FINISHED ? "finished" : "freed the communicator");
    }
    return verdict->cause.error.status != MUSTER_OK;
}

size_t scheduler_report_calls(struct node *node, const struct call_report *calls, size_t count,
                              struct verdict *verdicts)
{
    size_t verdict_count = 0;
    /* An ended run's status keeps showing where each node was. */
    if (run_is_live(node->run))
        node->call.communicator_id = 0;
    for (size_t i = 0; i < count; i++) {
        struct member *member;
        if (scheduler_find_member(node, calls[i].communicator_id, &member, NULL) != MUSTER_OK)
            continue;
        verdict_count += judge(member, &calls[i], &verdicts[verdict_count]);
        if (node->call.communicator_id == 0 || calls[i].elapsed_ms > node->call.elapsed_ms) {
            node->call = calls[i];
            TEXT_COPY(node->call_group, member->generation->group->key);
        }
    }
    return verdict_count;
}

static bool is_in_a_call(const struct member *member)
{
    return member->node->call.communicator_id == member->generation->communicator_id;
}

const struct member *calls_find_absent(const struct generation *generation)
{
    for (const struct member *member = generation->members;
         member < generation->members + generation->size; member++) {
        const struct call_report *call = &member->node->call;
        for (size_t i = 0; is_in_a_call(member) && i < call->waiting_count; i++) {
            const int32_t rank = call->waiting_for[i];
            if (rank >= 0 && rank < generation->size && !is_in_a_call(&generation->members[rank]))
                return &generation->members[rank];
        }
    }
    return NULL;
}
