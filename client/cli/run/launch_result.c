#include "client/cli/run/launch_result.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/run/children.h"
#include "client/cli/run/recovery.h"
#include "common/base/text.h"

struct launch_result launch_result_of_signal(int stop_signal, int status)
{
    struct launch_result result = {.status = status};
    text_append(result.text, sizeof result.text, "stopped by signal %d (%s)", stop_signal,
                strsignal(stop_signal));
    return result;
}

static struct launch_result blame_rank(const struct ranks *ranks, const struct launch *launch,
                                       const struct job_snapshot *snapshot, const char *stop_reason,
                                       int local)
{
    const int wait_status = ranks->items[local].wait_status;
    const struct node_snapshot *node = &snapshot->nodes[local];
    const struct ending_text ending = child_describe_end(wait_status);
    struct launch_result result = {.status = child_exit_status(wait_status)};
    /* The first rank to exit here may be a victim: a frozen rank, or a rank on another host, fails
     * the job without any exit on this host. */
    const bool is_victim = snapshot->first_cause[0] != '\0' &&
                           snapshot->first_cause_local_rank != local &&
                           snapshot->early_leaver_local_rank != local;
    if (is_victim)
        text_append(result.text, sizeof result.text, "the job failed: %s; here, ",
                    snapshot->first_cause);
    else if (stop_reason[0] != '\0' && snapshot->first_cause[0] == '\0')
        text_append(result.text, sizeof result.text, "%s; ", stop_reason);
    text_append(result.text, sizeof result.text, "%srank %d (node %s-%d) %s%s",
                node->rank >= 0 ? "" : "local ", node->rank >= 0 ? node->rank : local, launch->id,
                local, is_victim ? "" : "failed first: it ", ending.text);
    if (!is_victim && node->failure_message[0] != '\0' &&
        strstr(node->failure_message, ending.text) == NULL)
        text_append(result.text, sizeof result.text, ": %s", node->failure_message);
    return result;
}

struct launch_result launch_result_decide(struct ranks *ranks, const struct launch *launch,
                                          const struct job_snapshot *snapshot,
                                          const char *stop_reason, int stop_signal)
{
    if (snapshot->is_ours && snapshot->state == MUSTER__V1__JOB_STATE__JOB_STATE_FINISHED &&
        job_snapshot_survives_losses(snapshot))
        stop_reason = "";
    recovery_clear_survived_failures(ranks, snapshot);
    const int local = ranks_find_first_failure(ranks, snapshot);
    if (local >= 0 && stop_signal != 0)
        return launch_result_of_signal(stop_signal,
                                       child_exit_status(ranks->items[local].wait_status));
    if (local >= 0)
        return blame_rank(ranks, launch, snapshot, stop_reason, local);
    struct launch_result result = {.status = stop_reason[0] != '\0' ? EXIT_FAILURE : EXIT_SUCCESS};
    TEXT_COPY(result.text, stop_reason);
    return result;
}
