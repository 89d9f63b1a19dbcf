#include "client/cli/run/verdict.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/run/children.h"
#include "client/cli/run/recovery.h"
#include "common/base/text.h"

struct verdict verdict_of_signal(int stop_signal, int status)
{
    struct verdict verdict = {.status = status};
    text_append(verdict.text, sizeof verdict.text, "stopped by signal %d (%s)", stop_signal,
                strsignal(stop_signal));
    return verdict;
}

static struct verdict blame_rank(const struct ranks *ranks, const struct launch *launch,
                                 const struct job_news *news, const char *trouble, int local)
{
    const int wait_status = ranks->items[local].wait_status;
    const struct node_news *node = &news->nodes[local];
    const struct ending_text ending = child_describe_end(wait_status);
    struct verdict verdict = {.status = child_exit_status(wait_status)};
    /* A frozen rank, or one on another host, fails the job without exiting here. */
    const bool is_victim = news->first_cause[0] != '\0' && news->first_cause_local_rank != local &&
                           news->deserter_local_rank != local;
    if (is_victim)
        text_append(verdict.text, sizeof verdict.text, "the job failed: %s; here, ",
                    news->first_cause);
    else if (trouble[0] != '\0' && news->first_cause[0] == '\0')
        text_append(verdict.text, sizeof verdict.text, "%s; ", trouble);
    text_append(verdict.text, sizeof verdict.text, "%srank %d (node %s-%d) %s%s",
                node->rank >= 0 ? "" : "local ", node->rank >= 0 ? node->rank : local, launch->id,
                local, is_victim ? "" : "failed first: it ", ending.text);
    if (!is_victim && node->failure_message[0] != '\0' &&
        strstr(node->failure_message, ending.text) == NULL)
        text_append(verdict.text, sizeof verdict.text, ": %s", node->failure_message);
    return verdict;
}

struct verdict verdict_reach(struct ranks *ranks, const struct launch *launch,
                             const struct job_news *news, const char *trouble, int stop_signal)
{
    if (news->is_ours && news->state == MUSTER__V1__JOB_STATE__JOB_STATE_FINISHED &&
        job_news_outlives_losses(news))
        trouble = "";
    recovery_forgive(ranks, news);
    const int local = ranks_find_culprit(ranks, news);
    if (local >= 0 && stop_signal != 0)
        return verdict_of_signal(stop_signal, child_exit_status(ranks->items[local].wait_status));
    if (local >= 0)
        return blame_rank(ranks, launch, news, trouble, local);
    struct verdict verdict = {.status = trouble[0] != '\0' ? EXIT_FAILURE : EXIT_SUCCESS};
    TEXT_COPY(verdict.text, trouble);
    return verdict;
}
