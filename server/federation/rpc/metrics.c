#include "server/federation/rpc/metrics.h"

#include "common/federated/terms.h"
#include "server/federation/core/federation_state.h"
#include "server/federation/core/rounds.h"
#include "server/federation/rpc/service_state.h"

static void add_instance(const struct fl_service *service, struct metrics_page *page)
{
    static const char *const states[] = {"none", "running", "disabled", "finished"};
    const struct instance_progress *progress = &service->state.progress;
    metrics_add_single(page, "muster_federation_instance", "The instance's number.",
                       (double)progress->instance);
    metrics_begin(page, "muster_federation_state", "1 for the state that the instance is in.");
    for (size_t i = 0; i < COUNT_OF(states); i++)
        metrics_add(page, "state", states[i], progress->state == i);
    metrics_add_single(page, "muster_federation_safe_mode",
                       "1 while this server starts, scales or recovers.",
                       service->view.safe_mode[0] != '\0');
    metrics_add_single(page, "muster_federation_servers", "Servers that share the instance.",
                       service->view.servers);
    metrics_begin(page, "muster_federation_iterations", "The instance's iterations.");
    metrics_add(page, "state", "done", (double)progress->iteration);
    metrics_add(page, "state", "planned", (double)service->state.plan.rules.iterations);
    metrics_begin(page, "muster_federation_attempts_total",
                  "Attempts at an iteration, by outcome.");
    metrics_add(page, "outcome", "succeeded", (double)service->attempts[true]);
    metrics_add(page, "outcome", "failed", (double)service->attempts[false]);
    const struct privacy *privacy = &service->state.plan.terms.privacy;
    if (privacy->noise != NOISE_NONE)
        metrics_add_single(page, "muster_federation_privacy_epsilon",
                           "Spent so far, at the plan's delta.",
                           federation_state_epsilon(&service->state));
    if (privacy->max_epsilon > 0)
        metrics_add_single(page, "muster_federation_privacy_max_epsilon",
                           "The limit that stops the instance.", privacy->max_epsilon);
}

static void add_last(const struct outcome *last, struct metrics_page *page)
{
    metrics_add_single(page, "muster_federation_last_succeeded", "1 if the last attempt did.",
                       last->has_succeeded);
    metrics_add_single(page, "muster_federation_last_duration_seconds", "How long it took.",
                       (double)last->duration_ms / 1000);
    metrics_begin(page, "muster_federation_last_clients", "Its clients, and their updates.");
    metrics_add(page, "state", "admitted", last->admitted);
    metrics_add(page, "state", "accepted", last->accepted);
    metrics_add(page, "state", "rejected", last->rejected);
    /* Leave out the clients' metrics, which differential privacy does not cover, because this page
     * needs no certificate. */
    if (last->epsilon > 0)
        return;
    if (last->metrics[METRIC_LOSS].weight > 0)
        metrics_add_single(page, "muster_federation_last_loss", "Its loss.",
                           last->metrics[METRIC_LOSS].value);
    if (last->metrics[METRIC_ACCURACY].weight > 0)
        metrics_add_single(page, "muster_federation_last_accuracy", "Its accuracy.",
                           last->metrics[METRIC_ACCURACY].value);
}

void fl_service_write_metrics(const struct fl_service *service, struct metrics_page *page)
{
    static const char *const verdicts[COUNT_OF(service->verdicts)] = {
        NULL,   "accepted", "proceed",   "pending",  "early",
        "late", "surplus",  "safe_mode", "disabled", "finished"};
    const struct federation_state *state = &service->state;
    add_instance(service, page);
    if (state->history_count > 0)
        add_last(&state->history[state->history_count - 1], page);
    metrics_begin(page, "muster_federation_answers_total", "This server's answers, by verdict.");
    for (size_t i = VERDICT_ACCEPTED; i < COUNT_OF(verdicts); i++)
        metrics_add(page, "verdict", verdicts[i], (double)service->verdicts[i]);
    metrics_begin(page, "muster_federation_calls", "Calls that are under way here.");
    metrics_add(page, "state", "held", (double)service->held.count);
    metrics_add(page, "state", "queued", (double)service->queued.count);
    metrics_add(page, "state", "moving", (double)service->transferring.count);
    metrics_add_connections(page, service->server);
}
