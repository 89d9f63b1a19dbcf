#include "server/scheduler/core/membership/revocation.h"

#include "common/base/error.h"
#include "common/base/list.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/review.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/services/events.h"

static const char why[] = "its certificate was revoked";

static bool must_go(const struct node *node, scheduler_is_revoked *is_revoked, const void *context)
{
    return run_is_live(node->run) && !node_is_gone(node) && node->state != NODE_FINISHED &&
           is_revoked(context, node->identity.certificate);
}

/* Evicts the run's nodes whose certificates are revoked. Many may share one certificate. Their
 * streams are ended first, so that none of them hears of the others' eviction. The run is reviewed
 * only at the end, because a review could give a rank to a spare that is about to be evicted
 * too. */
static void purge(struct run *run, scheduler_is_revoked *is_revoked, const void *context)
{
    bool has_found = false;
    LIST_EACH (struct node, node, &run->nodes, in_run) {
        if (!must_go(node, is_revoked, context))
            continue;
        muster_error fate;
        error_blame(&fate, MUSTER_ABORTED, MUSTER_REASON_EVICTED, node->rank,
                    "this node was evicted: %s", why);
        events_end_stream(node, &fate);
        has_found = true;
    }
    if (!has_found)
        return;
    /* One loss can move other nodes to another list, and so cut a pass short. */
    while (has_found) {
        has_found = false;
        LIST_EACH (struct node, node, &run->nodes, in_run) {
            if (!must_go(node, is_revoked, context))
                continue;
            node->departure.is_evicted = has_found = true;
            membership_cut_off(node, why);
        }
    }
    membership_review(run);
}

void scheduler_revoke(struct scheduler *scheduler, scheduler_is_revoked *is_revoked,
                      const void *context)
{
    LIST_EACH (const struct job, job, &scheduler->jobs, in_scheduler)
        purge(list_last(&job->runs), is_revoked, context);
}
