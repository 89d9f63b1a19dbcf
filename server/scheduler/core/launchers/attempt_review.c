#include "server/scheduler/core/launchers/attempt_review.h"

#include "common/base/error.h"
#include "common/base/list.h"
#include "server/scheduler/core/launchers/attempt.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

static bool is_operators(const struct cause *cause)
{
    return cause->error.reason == MUSTER_REASON_PEER_ABORTED && cause->node_id[0] == '\0';
}

/* Ends the launchers that wait for the next attempt, if there will be none. Otherwise they would
 * start the job afresh. */
static void dismiss_latecomers(const struct attempt *attempt)
{
    const struct scheduler_effects *effects = &attempt->rendezvous->scheduler->effects;
    if (attempt->state == ATTEMPT_FAILED && attempt->number < attempt->max_restarts &&
        !is_operators(&attempt->failure))
        return;
    LIST_EACH (struct launcher, launcher, &attempt->rendezvous->launchers, in_rendezvous) {
        if (launcher->state != LAUNCHER_WAITING || !launcher->is_late ||
            launcher->role != attempt->role)
            continue;
        if (attempt->state == ATTEMPT_SUCCEEDED)
            effects->launch_succeeded(effects->context, launcher->caller);
        muster_error error;
        error_set(&error, MUSTER_ABORTED, "it ended while this host waited for an attempt: %s",
                  attempt->failure.error.message);
        launcher_end(launcher, attempt->state == ATTEMPT_SUCCEEDED ? NULL : &error);
    }
}

static void tell_outcome(struct launcher *launcher)
{
    const struct scheduler_effects *effects = &launcher->rendezvous->scheduler->effects;
    const struct attempt *attempt = launcher->attempt;
    if (attempt->state == ATTEMPT_RUNNING || launcher->knows_outcome)
        return;
    launcher->knows_outcome = true;
    if (attempt->state == ATTEMPT_SUCCEEDED)
        effects->launch_succeeded(effects->context, launcher->caller);
    else
        effects->launch_failed(effects->context, launcher->caller, &attempt->failure);
}

void attempts_review(struct rendezvous *rendezvous)
{
    if (rendezvous->attempts.count == 0)
        return;
    LIST_EACH (const struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->attempt != NULL && is_operators(&launcher->failure))
            attempt_fail(launcher->attempt, &launcher->failure);
    }
    LIST_EACH (struct attempt, attempt, &rendezvous->attempts, in_rendezvous) {
        if (attempt->state == ATTEMPT_RUNNING && attempt->succeeded >= attempt->size)
            attempt->state = ATTEMPT_SUCCEEDED;
        if (attempt->state != ATTEMPT_RUNNING && !attempt->is_announced) {
            attempt->is_announced = true;
            dismiss_latecomers(attempt);
        }
        if (attempt->present == 0)
            attempt_free(attempt);
    }
    LIST_EACH (struct launcher, launcher, &rendezvous->launchers, in_rendezvous) {
        if (launcher->attempt != NULL)
            tell_outcome(launcher);
    }
}
