#include "server/scheduler/rpc/operator_log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/pki/identity.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"

static void write_run(struct log *log, const struct run *run)
{
    const char *job = run->job->name;
    if (run->state == RUN_FORMING)
        log_write(log, LOG_LEVEL_INFO,
                  "job \"%s\": run %s is forming, for %" PRId64 " workers and %" PRId64 " servers",
                  job, run->unique_id, run->settings.workers, run->settings.servers);
    else if (run->state == RUN_FAILED)
        log_write(log, LOG_LEVEL_WARNING, "job \"%s\": failed: %s", job,
                  run->causes.first.error.message);
    else
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": %s, in epoch %" PRIu64, job,
                  run_state_name(run->state), run->epoch);
}

/* The loss of a node that had a rank is left out here, because it is logged as an event. */
static void write_node(struct log *log, const struct node *node)
{
    const char *job = node->run->job->name;
    if (node->state == NODE_SPARE)
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": node %s registered, as %s", job, node->id,
                  identity_format(&node->identity).text);
    else if (node->state == NODE_ACTIVE)
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": node %s takes rank %d of the %s", job, node->id,
                  node->rank, node->role == ROLE_SERVER ? "servers" : "workers");
    else if (node->state == NODE_REMOVED || (node->state == NODE_LOST && node->rank < 0))
        log_write(log, LOG_LEVEL_INFO, "job \"%s\": node %s was told: %s", job, node->id,
                  node->departure.fate.message);
}

static void write_event(struct log *log, const struct run *run, const struct job_event *event)
{
    const enum event_type type = event->type;
    const bool is_bad = type == EVENT_NODE_LOST || type == EVENT_SCALING_ROLLED_BACK;
    if (is_bad || type == EVENT_NODE_LEFT || type == EVENT_SCALING_STARTED)
        log_write(log, is_bad ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, "job \"%s\": %s",
                  run->job->name, event->cause.error.message);
}

void operator_log_write(struct log *log, const struct record *record)
{
    const struct generation *generation = record->item;
    if (record->change != RECORD_NOTABLE)
        return;
    if (record->kind == RECORD_RUN)
        write_run(log, record->run);
    else if (record->kind == RECORD_NODE)
        write_node(log, record->item);
    else if (record->kind == RECORD_EVENT)
        write_event(log, record->run, record->item);
    else if (record->kind == RECORD_GENERATION)
        log_write(log, LOG_LEVEL_WARNING, "job \"%s\": group \"%s\" failed: %s",
                  record->run->job->name, generation->group->key,
                  generation->failure.error.message);
}

void service_audit(const struct service *service, const struct rpc_call *call,
                   const struct run *run, const muster_error *refusal, const char *format, ...)
{
    char action[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    log_write(service->options.log, LOG_LEVEL_INFO, "job \"%s\": %s by %s%s%s", run->job->name,
              action, identity_format(rpc_call_identity(call)).text,
              refusal != NULL ? " was refused: " : "", refusal != NULL ? refusal->message : "");
}
