#include "server/scheduler/rpc/metrics.h"

#include <ctype.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "server/relay/relay.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/rpc/method_table.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/store/store.h"

/* Adds a sample for each of the enum's values but the first. The label is the value's name, without
 * its prefix and in lower case. */
static void add_by_enum(struct metrics_page *page, const char *label,
                        const ProtobufCEnumDescriptor *type, const uint64_t *numbers)
{
    const size_t prefix_size = strlen(type->values[0].name) - strlen("UNSPECIFIED");
    for (unsigned i = 1; i < type->n_values; i++) {
        char word[64];
        TEXT_COPY(word, type->values[i].name + prefix_size);
        for (char *at = word; *at != '\0'; at++)
            *at = (char)tolower((unsigned char)*at);
        metrics_add(page, label, word, (double)numbers[type->values[i].value]);
    }
}

static void add_jobs(struct metrics_page *page, const struct scheduler *scheduler)
{
    uint64_t jobs[RUN_STATE_END] = {0};
    uint64_t present = 0;
    uint64_t missing = 0;
    uint64_t spares = 0;
    LIST_EACH (const struct job, job, scheduler_jobs(scheduler), in_scheduler) {
        const struct run *run = list_last(&job->runs);
        jobs[run->state]++;
        for (enum role role = ROLE_WORKER; run_is_live(run) && role < ROLE_END; role++) {
            present += (uint64_t)run->rank_tables[role].present;
            missing += (uint64_t)(run->rank_tables[role].size - run->rank_tables[role].present);
            spares += run->rank_tables[role].spares.count;
        }
    }
    metrics_begin(page, "muster_jobs", "Jobs, by the state of their latest run.");
    add_by_enum(page, "state", &muster__v1__job_state__descriptor, jobs);
    metrics_begin(page, "muster_nodes", "Nodes that live jobs have, lack, or hold in reserve.");
    metrics_add(page, "state", "present", (double)present);
    metrics_add(page, "state", "missing", (double)missing);
    metrics_add(page, "state", "spare", (double)spares);
}

static void add_calls(struct metrics_page *page, const struct service *service)
{
    const struct service_counters *counters = &service->counters;
    metrics_add_connections(page, service->server);
    metrics_begin(page, "muster_calls_total", "Calls that were answered, by method.");
    for (size_t i = 0; i < service_route_count; i++)
        metrics_add(page, "method", service_routes[i].method->path + 1, (double)counters->calls[i]);
    metrics_begin(page, "muster_call_failures_total",
                  "Calls that were answered with an error, by its code.");
    for (muster_status code = MUSTER_CANCELLED; code <= MUSTER_UNAUTHENTICATED; code++)
        metrics_add(page, "code", error_status_name(code), (double)counters->outcomes[code]);
}

void service_write_metrics(void *context, struct metrics_page *page)
{
    const struct service *service = context;
    const struct service_counters *counters = &service->counters;
    struct store *store = service->options.store;
    add_jobs(page, service->scheduler);
    metrics_begin(page, "muster_events_total", "Events of all jobs, by type.");
    add_by_enum(page, "type", &muster__v1__event_type__descriptor, counters->events);
    add_calls(page, service);
    if (service->options.relay != NULL)
        relay_write_metrics(service->options.relay, page);
    metrics_add_single(page, "muster_state_commits_total", "Writes to the state file.",
                       (double)counters->commits);
    metrics_add_single(page, "muster_state_commit_seconds_total", "Time spent in those writes.",
                       (double)counters->commit_ns / 1e9);
    metrics_add_single(page, "muster_state_disk_full",
                       "1 while new runs and values are refused for lack of disk.",
                       store != NULL && store->check_room(store, NULL) != MUSTER_OK);
}
