#include "server/federation/core/report.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "common/rpc/message.h"

enum {
    REPORT_FORMAT = 1
};

static bool add_metrics(const struct outcome *outcome, Muster__V1__IterationReport *report,
                        struct arena *arena)
{
    const struct metric *slots = outcome->metrics;
    report->loss = slots[METRIC_LOSS].value;
    if (slots[METRIC_LOSS].weight > 0)
        report->reported_loss_case = MUSTER__V1__ITERATION_REPORT__REPORTED_LOSS_LOSS;
    report->accuracy = slots[METRIC_ACCURACY].value;
    if (slots[METRIC_ACCURACY].weight > 0)
        report->reported_accuracy_case = MUSTER__V1__ITERATION_REPORT__REPORTED_ACCURACY_ACCURACY;
    report->metrics = arena_allocate(arena, METRIC_SLOTS, sizeof(Muster__V1__Metric *));
    for (size_t i = METRIC_ACCURACY + 1; i < METRIC_SLOTS && slots[i].weight > 0; i++) {
        Muster__V1__Metric *metric = message_new(&muster__v1__metric__descriptor, arena);
        if (metric == NULL || report->metrics == NULL)
            return false;
        metric->value = slots[i].value;
        metric->name = arena_copy_text(arena, slots[i].name);
        if (metric->name == NULL)
            return false;
        report->metrics[report->n_metrics++] = metric;
    }
    return true;
}

Muster__V1__IterationReport *report_of_outcome(const struct outcome *outcome, bool has_ended,
                                               struct arena *arena)
{
    Muster__V1__IterationReport *report =
        message_new(&muster__v1__iteration_report__descriptor, arena);
    if (report == NULL)
        return NULL;
    report->format = REPORT_FORMAT;
    report->instance = outcome->instance;
    report->iteration = (uint32_t)outcome->iteration;
    report->attempt = outcome->attempt;
    if (has_ended)
        report->outcome = outcome->has_succeeded ? "succeeded" : "failed";
    report->reason = arena_copy_text(arena, outcome->reason);
    report->admitted = outcome->admitted;
    report->accepted = outcome->accepted;
    report->rejected = outcome->rejected;
    report->samples = outcome->samples;
    report->duration_seconds = (double)outcome->duration_ms / 1000;
    report->end_time_ms = outcome->end_time_ms;
    report->epsilon = outcome->epsilon;
    if (outcome->epsilon > 0)
        report->reported_epsilon_case = MUSTER__V1__ITERATION_REPORT__REPORTED_EPSILON_EPSILON;
    return report->reason != NULL && add_metrics(outcome, report, arena) ? report : NULL;
}

struct outcome report_to_outcome(const Muster__V1__IterationReport *report)
{
    struct outcome outcome = outcome_begin(report->instance, report->iteration, report->attempt);
    outcome.has_succeeded = strcmp(report->outcome, "succeeded") == 0;
    text_escape(outcome.reason, sizeof outcome.reason, report->reason);
    outcome.admitted = report->admitted;
    outcome.accepted = report->accepted;
    outcome.rejected = report->rejected;
    outcome.samples = report->samples;
    outcome.duration_ms = llround(fmin(fmax(report->duration_seconds, 0), 1e12) * 1000);
    outcome.end_time_ms = report->end_time_ms;
    outcome.epsilon = report->epsilon;
    outcome.metrics[METRIC_LOSS].value = report->loss;
    outcome.metrics[METRIC_LOSS].weight = report->reported_loss_case != 0;
    outcome.metrics[METRIC_ACCURACY].value = report->accuracy;
    outcome.metrics[METRIC_ACCURACY].weight = report->reported_accuracy_case != 0;
    for (size_t i = 0; i < MIN(report->n_metrics, LIMIT_METRICS); i++) {
        struct metric *slot = &outcome.metrics[METRIC_ACCURACY + 1 + i];
        *slot = (struct metric){.value = report->metrics[i]->value, .weight = 1};
        text_escape(slot->name, sizeof slot->name, report->metrics[i]->name);
    }
    return outcome;
}

muster_status report_read_metrics(Muster__V1__Metric *const *given, size_t count,
                                  struct metric out[LIMIT_METRICS], muster_error *error)
{
    if (count > LIMIT_METRICS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%zu metrics are more than the limit of %d", count, LIMIT_METRICS);
    for (size_t i = 0; i < count; i++) {
        const char *name = given[i]->name;
        if (text_check_name("a metric's name", name, LIMIT_METRIC_NAME_BYTES, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
        if (name[0] == '\0')
            return error_set(error, MUSTER_INVALID_ARGUMENT, "a metric has no name");
        if (!(fabs(given[i]->value) <= 1e100))
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "metric \"%s\" is %g: expected a number from -1e100 to 1e100", name,
                             given[i]->value);
        for (size_t k = 0; k < i; k++) {
            if (strcmp(out[k].name, name) == 0)
                return error_set(error, MUSTER_INVALID_ARGUMENT, "metric \"%s\" is there twice",
                                 name);
        }
        out[i] = (struct metric){.value = given[i]->value};
        TEXT_COPY(out[i].name, name);
    }
    return MUSTER_OK;
}
