/* Deciding that a run has finished. The workers finish first; the servers are then told, and the
 * run ends when they have finished too. */
#pragma once

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Answers a blocked Finish, and frees its waiter. */
void completion_answer(struct waiter *waiter, bool have_all_finished);

/* Ends the run if all of its work is done, and returns whether it did. */
bool completion_review(struct run *run);
