#include "client/cli/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/support/table.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/text.h"

enum {
    FINDING_BYTES = 1024
};

static const char *const outcome_names[] = {"ok", "warning", "failure"};

void doctor_add_finding(struct doctor *doctor, enum outcome outcome, const char *subject,
                        const char *format, ...)
{
    char draft[FINDING_BYTES];
    char message[FINDING_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    text_escape(message, sizeof message, draft);
    json_array_append_new(doctor->checks, json_pack("{ssssss}", "outcome", outcome_names[outcome],
                                                    "subject", subject, "message", message));
    doctor->worst = MAX(doctor->worst, outcome);
}

const char *doctor_text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

static double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void print_ranks(const json_t *ranks)
{
    struct table table;
    table_init(&table, (const char *const[]){"RANK", "NODE", "LOCALITY", "ADDRESS", NULL});
    for (size_t rank = 0; rank < json_array_size(ranks); rank++) {
        const json_t *row = json_array_get(ranks, rank);
        table_add(&table, "%zu", rank);
        table_add(&table, "%s", doctor_text_of(row, "nodeId"));
        table_add(&table, "%s", doctor_text_of(row, "locality"));
        table_add(&table, "%s",
                  json_is_true(json_object_get(row, "isDialOnly"))
                      ? "dials out"
                      : doctor_text_of(row, "address"));
    }
    table_print(&table);
    printf("\n");
}

static void print_links(const json_t *links)
{
    struct table table;
    table_init(&table, (const char *const[]){"A", "B", "A TO B", "B TO A", "TRANSPORT", "LATENCY",
                                             "BANDWIDTH", NULL});
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *row = json_array_get(links, i);
        const json_t *dials = json_object_get(row, "dials");
        const double latency_us = number_of(row, "latencyUs");
        const double megabytes = number_of(row, "bytesPerSecond") / 1e6;
        table_add(&table, "%.0f", number_of(json_array_get(dials, 0), "from"));
        table_add(&table, "%.0f", number_of(json_array_get(dials, 0), "to"));
        table_add(&table, "%s", doctor_text_of(json_array_get(dials, 0), "path"));
        table_add(&table, "%s", doctor_text_of(json_array_get(dials, 1), "path"));
        table_add(&table, "%s", doctor_text_of(row, "transport"));
        if (latency_us < 1000)
            table_add(&table, latency_us > 0 ? "%.1f us" : "-", latency_us);
        else
            table_add(&table, "%.1f ms", latency_us / 1000);
        table_add(&table,
                  megabytes >= 100 ? "%.0f MB/s"
                  : megabytes > 0  ? "%.2f MB/s"
                                   : "-",
                  megabytes);
    }
    table_print(&table);
    printf("\n");
}

static void print_json(const struct doctor *doctor)
{
    json_t *whole = json_pack("{sssssisO*sO*sO*}", "outcome", outcome_names[doctor->worst], "host",
                              own_host_name().text, "rank", doctor->rank, "checks", doctor->checks,
                              "ranks", doctor->ranks, "links", doctor->links);
    json_dumpf(whole, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
    printf("\n");
    json_decref(whole);
}

void doctor_print(const struct doctor *doctor, bool is_json)
{
    if (is_json) {
        if (doctor->prints_for_all || doctor->worst != OUTCOME_OK)
            print_json(doctor);
        return;
    }
    if (json_array_size(doctor->links) > 0) {
        print_ranks(doctor->ranks);
        print_links(doctor->links);
    }
    for (size_t i = 0; i < json_array_size(doctor->checks); i++) {
        const json_t *check = json_array_get(doctor->checks, i);
        const char *outcome = doctor_text_of(check, "outcome");
        if (!doctor->prints_for_all && strcmp(outcome, outcome_names[OUTCOME_OK]) == 0)
            continue;
        printf("%-8s %-12s ", outcome, doctor_text_of(check, "subject"));
        if (!doctor->prints_for_all)
            printf("on rank %d: ", doctor->rank);
        printf("%s\n", doctor_text_of(check, "message"));
    }
}
