#include "client/cli/fl/view.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/support/table.h"
#include "common/base/limits.h"
#include "common/base/text.h"

enum {
    BAR_COLUMNS = 30,
    CURVE_COLUMNS = 60,
    CURVE_ROWS = 8
};

struct shown {
    char text[512];
};

static struct shown escaped(const char *text)
{
    struct shown shown;
    text_escape(shown.text, sizeof shown.text, text);
    return shown;
}

static struct shown number_if(bool is_there, double number)
{
    struct shown shown = {""};
    if (is_there)
        text_append(shown.text, sizeof shown.text, "%.4g", number);
    return shown;
}

static struct duration_text duration_of(const Muster__V1__IterationReport *report)
{
    return text_duration(llround(fmin(fmax(report->duration_seconds, 0), 1e12) * 1000));
}

static void print_round(const Muster__V1__FederationStatus *status)
{
    static const char *const rounds[] = {"", "admitting clients", "taking updates", "aggregating",
                                         "waiting for the trusted worker"};
    static const char *const secure_rounds[] = {"",
                                                "sent their keys",
                                                "shared their secrets",
                                                "sent masked updates",
                                                "signed the list",
                                                "helped to unmask"};
    const Muster__V1__IterationReport *current = status->current;
    if (current == NULL || (size_t)status->round >= COUNT_OF(rounds)) {
        if (status->state == MUSTER__V1__INSTANCE_STATE__INSTANCE_STATE_RUNNING)
            printf("iteration %" PRIu32 ": waiting for its first client\n", status->iteration + 1);
        return;
    }
    if (status->secure_round > 0 && (size_t)status->secure_round < COUNT_OF(secure_rounds))
        printf("secure aggregation: %" PRIu32 " clients have %s\n", status->secure_answers,
               secure_rounds[status->secure_round]);
    printf("iteration %" PRIu32 ": %s, for up to %s more; %" PRIu32 " of %" PRIu32
           " clients, %" PRIu32 " updates of %" PRIu32 " needed, %" PRIu32 " rejected\n",
           current->iteration, rounds[status->round], text_duration(status->round_left_ms).text,
           current->admitted, status->clients, current->accepted, status->threshold,
           current->rejected);
}

static void print_budget(const Muster__V1__PrivacyBudget *budget)
{
    printf("privacy: epsilon %.4g", budget->epsilon);
    if (budget->max_epsilon > 0)
        printf(" of %g", budget->max_epsilon);
    printf(" at delta %g%s\n", budget->delta,
           budget->is_spent ? "; another iteration would pass the limit" : "");
}

static void print_history(const Muster__V1__FederationStatus *status, size_t rows)
{
    static const char *const headings[] = {"INSTANCE", "ITERATION", "ADMITTED", "ACCEPTED",
                                           "REJECTED", "LOSS",      "ACCURACY", "TOOK",
                                           "OUTCOME",  NULL};
    struct table table;
    table_init(&table, headings);
    for (size_t i = status->n_history - rows; i < status->n_history; i++) {
        const Muster__V1__IterationReport *report = status->history[i];
        table_add(&table, "%" PRIu64, report->instance);
        table_add(&table, "%" PRIu32, report->iteration);
        table_add(&table, "%" PRIu32, report->admitted);
        table_add(&table, "%" PRIu32, report->accepted);
        table_add(&table, "%" PRIu32, report->rejected);
        table_add(&table, "%s", number_if(report->reported_loss_case != 0, report->loss).text);
        table_add(&table, "%s",
                  number_if(report->reported_accuracy_case != 0, report->accuracy).text);
        table_add(&table, "%s", duration_of(report).text);
        table_add(&table, "%s%s%s", report->outcome, report->reason[0] != '\0' ? ": " : "",
                  report->reason);
    }
    printf("\n");
    table_print(&table);
}

struct curve {
    double losses[LIMIT_HISTORY];
    size_t count;
    uint32_t first;
    uint32_t last;
    double least;
    double most;
};

static void trace(const Muster__V1__FederationStatus *status, struct curve *curve)
{
    *curve = (struct curve){.least = INFINITY, .most = -INFINITY};
    for (size_t i = 0; i < status->n_history && curve->count < LIMIT_HISTORY; i++) {
        const Muster__V1__IterationReport *report = status->history[i];
        if (report->instance != status->instance || strcmp(report->outcome, "succeeded") != 0 ||
            report->reported_loss_case == 0 || !(fabs(report->loss) <= 1e100))
            continue;
        if (curve->count == 0)
            curve->first = report->iteration;
        curve->last = report->iteration;
        curve->losses[curve->count++] = report->loss;
        curve->least = fmin(curve->least, report->loss);
        curve->most = fmax(curve->most, report->loss);
    }
}

void view_print_curve(const Muster__V1__FederationStatus *status)
{
    struct curve curve;
    trace(status, &curve);
    if (curve.count < 2)
        return;
    char grid[CURVE_ROWS][CURVE_COLUMNS];
    memset(grid, ' ', sizeof grid);
    const double range = curve.most > curve.least ? curve.most - curve.least : 1;
    for (size_t i = 0; i < curve.count; i++)
        grid[lround((curve.most - curve.losses[i]) / range * (CURVE_ROWS - 1))]
            [i * (CURVE_COLUMNS - 1) / (curve.count - 1)] = '*';
    printf("\n%10s\n", "loss");
    for (size_t row = 0; row < CURVE_ROWS; row++) {
        int width = CURVE_COLUMNS;
        while (width > 0 && grid[row][width - 1] == ' ')
            width--;
        printf(
            "%10s |%.*s\n",
            number_if(row == 0 || row == CURVE_ROWS - 1, row == 0 ? curve.most : curve.least).text,
            width, grid[row]);
    }
    printf("%10s  %-*" PRIu32 "%*" PRIu32 "\n", "iteration", CURVE_COLUMNS / 2, curve.first,
           CURVE_COLUMNS / 2, curve.last);
}

void view_print_status(const Muster__V1__FederationStatus *status, size_t rows)
{
    static const char *const states[] = {"", "running", "disabled", "finished"};
    if (status->safe_mode[0] != '\0')
        printf("safe mode: %s\n", escaped(status->safe_mode).text);
    if (status->instance == 0 || (size_t)status->state >= COUNT_OF(states)) {
        if (status->safe_mode[0] == '\0')
            printf("There is no instance. Start one with `muster fl new --plan FILE`.\n");
        return;
    }
    printf("%s%sinstance %" PRIu64 ", %s, on %" PRIu32 " server%s\n[", escaped(status->name).text,
           status->name[0] != '\0' ? ": " : "", status->instance, states[status->state],
           status->servers, status->servers == 1 ? "" : "s");
    for (uint64_t i = 0; i < BAR_COLUMNS; i++)
        putchar((i + 1) * status->iterations <= (uint64_t)BAR_COLUMNS * status->iteration ? '#'
                                                                                          : '.');
    printf("] %" PRIu32 " of %" PRIu32 " iterations\n", status->iteration, status->iterations);
    if (status->privacy != NULL)
        print_budget(status->privacy);
    if (status->safe_mode[0] == '\0')
        print_round(status);
    if (MIN(rows, status->n_history) > 0)
        print_history(status, MIN(rows, status->n_history));
    view_print_curve(status);
}

void view_print_new_attempts(const Muster__V1__FederationStatus *status, uint64_t *attempt)
{
    for (size_t i = 0; i < status->n_history; i++) {
        const Muster__V1__IterationReport *report = status->history[i];
        if (report->attempt <= *attempt || report->instance != status->instance)
            continue;
        *attempt = report->attempt;
        printf("iteration %" PRIu32 " of %" PRIu32 " %s in %s: ", report->iteration,
               status->iterations, escaped(report->outcome).text, duration_of(report).text);
        if (report->reason[0] != '\0')
            printf("%s", escaped(report->reason).text);
        else
            printf("%" PRIu32 " updates", report->accepted);
        if (report->reported_loss_case != 0)
            printf(", loss %.4g", report->loss);
        if (report->reported_epsilon_case != 0)
            printf(", epsilon %.4g", report->epsilon);
        if (report->reported_accuracy_case != 0)
            printf(", accuracy %.4g", report->accuracy);
        printf("\n");
    }
}
