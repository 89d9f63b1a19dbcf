#include "server/service/service_parts.h"

#include <inttypes.h>

static void write_run(struct log *log, const struct run *run)
{
    const char *job = run->job->name;
    if (run->state == RUN_FORMING)
        log_write(log, LOG_LEVEL_INFO,
                  "job \"%s\": run %s is forming, for %" PRId64 " workers and %" PRId64 " servers",
                  job, run->id, run->settings.workers, run->settings.servers);
    else if (run->state == RUN_FAILED)
        log_write(log, LOG_LEVEL_WARNING, "job \"%s\": failed: %s", job,
                  run->first_cause.error.message);
    else
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": %s, in epoch %" PRIu64, job,
                  run_state_name(run->state), run->epoch);
}

static void write_node(struct log *log, const struct node *node)
{
    const char *job = node->run->job->name;
    if (node->state == NODE_WAITING)
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": node %s registered, as %s", job, node->id,
                  identity_format(&node->identity).text);
    else if (node->fate != NULL)
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": node %s %s", job, node->id, node->fate);
}

void journal_write(struct log *log, const struct record *record)
{
    if (record->kind == RECORD_RUN)
        write_run(log, record->run);
    else if (record->kind == RECORD_NODE)
        write_node(log, record->node);
    else if (record->kind == RECORD_GENERATION &&
             record->generation->failure.error.status != MUSTER_OK)
        log_write(log, LOG_LEVEL_WARNING, "job \"%s\": group \"%s\" failed: %s",
                  record->run->job->name, record->generation->group->key,
                  record->generation->failure.error.message);
}
