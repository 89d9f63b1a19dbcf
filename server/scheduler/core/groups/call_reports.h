/* Finding out why collectives are stuck. Ranks that never exchange a byte cannot see for themselves
 * that they disagree, or that one of them has gone.
 *
 * So each heartbeat describes the calls that the node is waiting in, and whom it waits for. The
 * scheduler compares such a call with what each awaited member last described. If that member has
 * described another call, the response to its next heartbeat asks it about this one, and it answers
 * in the heartbeat after. A difference fails the generation. Members that leave without an error
 * also state their last call, and these must agree too. */
#pragma once

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"

/* Tells a node why a call that it waits in cannot complete. */
struct call_verdict {
    uint64_t communicator_id;
    struct cause cause;
    bool is_departure; /* An awaited member has left; the generation has not failed. */
};

/* Notes the calls that a heartbeat reports. Fills in at most one verdict for each, and returns how
 * many. */
size_t scheduler_report_calls(struct node *node, const struct call_report *calls, size_t count,
                              struct call_verdict *verdicts);

/* Gives the calls to ask the node about, by communicator, device and sequence. Returns how many. */
size_t scheduler_take_questions(struct node *node, struct call_report *questions, size_t capacity);

/* Notes the node's description of a call that it was asked about. */
void scheduler_note_recalled_call(struct node *node, const struct call_report *call);

/* Returns a member that others wait for and that is in no call itself, or NULL. */
const struct member *calls_find_absent(const struct generation *generation);

/* Handles LeaveGroup. `last_call` is NULL unless all of the member's calls succeeded. */
void scheduler_leave_group(struct node *node, const char *key, const char *request_id,
                           int32_t device, const struct call_report *last_call);
