#include "client/cli/admin/history.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "client/cli/support/admin_command.h"
#include "client/cli/support/job_table.h"
#include "client/cli/support/table.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/config/flags.h"

struct reading {
    const char *json;
    const char *follow;
    const char *after_text;
    const char *noun;
    /* Fetches and prints a page, and advances `after`. */
    bool (*read_page)(struct admin *admin, struct reading *reading);

    uint64_t after;
    uint64_t last;
    bool has_started;
    bool has_ended;
    /* The run that the first answer named. Later pages are read from the same run. */
    char run_id[LIMIT_NAME_BYTES + 1];
};

static muster_status check(struct admin *admin)
{
    struct reading *reading = admin->context;
    int64_t after;
    if (parse_integer(reading->after_text, 0, INT64_MAX, &after, &admin->error) != MUSTER_OK)
        return error_wrap(&admin->error, MUSTER_INVALID_ARGUMENT, "--after is \"%.40s\"",
                          reading->after_text);
    reading->after = (uint64_t)after;
    return MUSTER_OK;
}

static void *fetch(struct admin *admin, const struct reading *reading,
                   const struct rpc_method *method, const ProtobufCMessage *request)
{
    return reading->has_started && reading->follow != NULL
               ? admin_call_with_retries(admin, method, request)
               : admin_call(admin, method, request);
}

static void note_page(struct admin *admin, struct reading *reading, const char *run_id,
                      Muster__V1__JobState state, uint64_t last, uint64_t missed)
{
    TEXT_COPY(reading->run_id, run_id);
    admin->run_id = reading->run_id;
    /* Without --follow, stop at what was last when we began, since a job may add records for ever.
     */
    if (!reading->has_started || reading->follow != NULL)
        reading->last = last;
    reading->has_started = true;
    reading->has_ended = job_has_ended(state);
    reading->after += missed;
    if (missed > 0)
        fprintf(stderr, "(%" PRIu64 " earlier %s are no longer kept)\n", missed, reading->noun);
}

static void print_time(int64_t time_ms)
{
    const time_t seconds = time_ms / 1000;
    struct tm parts = {0};
    char stamp[40];
    gmtime_r(&seconds, &parts);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", &parts);
    printf("%s.%03dZ ", stamp, (int)(time_ms % 1000));
}

static void print_event(const Muster__V1__Event *event)
{
    char label[96] = "";
    text_append(label, sizeof label, "#%" PRIu64 " epoch %" PRIu64 " %s: ", event->sequence,
                event->epoch,
                job_table_word(&muster__v1__event_type__descriptor, event->type).text);
    char line[512 + LIMIT_EVENT_DATA_BYTES];
    TEXT_COPY(line, event->message);
    if (event->data.len > 0 && memchr(event->data.data, 0, event->data.len - 1) == NULL)
        text_append(line, sizeof line, ": %.*s", (int)event->data.len, event->data.data);
    else if (event->data.len > 0)
        text_append(line, sizeof line, ", with %zu bytes", event->data.len);
    print_time(event->time_ms);
    job_table_print_line(label, line[0] != '\0' ? line : "-");
}

static bool read_events(struct admin *admin, struct reading *reading)
{
    Muster__V1__ListEventsRequest request = MUSTER__V1__LIST_EVENTS_REQUEST__INIT;
    request.job = admin->job;
    request.run_id = admin->run_id;
    request.after_sequence = reading->after;
    const Muster__V1__ListEventsResponse *page =
        fetch(admin, reading, &method_list_events, &request.base);
    if (page == NULL)
        return false;
    note_page(admin, reading, page->run_id, page->state, page->last_sequence, page->missed);
    for (size_t i = 0; admin->error.status == MUSTER_OK && i < page->n_events; i++) {
        reading->after = page->events[i]->sequence;
        if (reading->json != NULL)
            admin_print_json(&page->events[i]->base, &admin->error);
        else
            print_event(page->events[i]);
    }
    return admin->error.status == MUSTER_OK;
}

static void print_log_line(const Muster__V1__LogLine *line)
{
    char node[4 * LIMIT_NAME_BYTES + 1];
    char text[4 * LIMIT_LOG_LINE_BYTES + 1];
    text_escape(node, sizeof node, line->node_id);
    text_escape(text, sizeof text, line->message);
    print_time(line->time_ms);
    if (line->rank >= 0)
        printf("rank %d (node %s): %s\n", line->rank, node, text);
    else
        printf("node %s: %s\n", node, text);
}

static bool read_logs(struct admin *admin, struct reading *reading)
{
    Muster__V1__ListLogsRequest request = MUSTER__V1__LIST_LOGS_REQUEST__INIT;
    request.job = admin->job;
    request.run_id = admin->run_id;
    request.after_sequence = reading->after;
    const Muster__V1__ListLogsResponse *page =
        fetch(admin, reading, &method_list_logs, &request.base);
    if (page == NULL)
        return false;
    note_page(admin, reading, page->run_id, page->state, page->last_sequence, page->missed);
    for (size_t i = 0; admin->error.status == MUSTER_OK && i < page->n_lines; i++) {
        reading->after = page->lines[i]->sequence;
        if (reading->json != NULL)
            admin_print_json(&page->lines[i]->base, &admin->error);
        else
            print_log_line(page->lines[i]);
    }
    return admin->error.status == MUSTER_OK;
}

static muster_status read_all(struct admin *admin)
{
    struct reading *reading = admin->context;
    while (reading->read_page(admin, reading) && !ferror(stdout)) {
        if (reading->after < reading->last)
            continue;
        if (reading->follow == NULL || reading->has_ended)
            break;
        admin_pause();
    }
    /* A private run's scheduler ends with the run, so losing it is the normal end. */
    return admin->is_private && reading->has_started && admin->error.status == MUSTER_UNAVAILABLE
               ? MUSTER_OK
               : admin->error.status;
}

static int read_history(const char *command, const char *summary, struct reading reading, int argc,
                        char **argv)
{
    reading.after_text = "0";
    const struct flag flags[] = {
        {"follow", NULL, "go on until the run ends", &reading.follow, .letter = 'f'},
        {"after", "N", "only those after this sequence number", &reading.after_text},
        {"json", NULL, "print one object a line", &reading.json},
    };
    return admin_main(
        &(struct admin_command){
            .spec = {.command = command,
                     .arguments = "JOB [--follow] [--after N] [--json]",
                     .summary = summary,
                     .flags = flags,
                     .flag_count = COUNT_OF(flags),
                     .least_operands = 1,
                     .most_operands = 1},
            .check = check,
            .run = read_all,
            .context = &reading,
        },
        argc, argv);
}

int command_events(int argc, char **argv)
{
    return read_history("muster events", "Shows what has happened to a job, oldest first.",
                        (struct reading){.noun = "events", .read_page = read_events}, argc, argv);
}

int command_logs(int argc, char **argv)
{
    return read_history("muster logs",
                        "Shows the lines that a job's nodes sent with muster_node_log.",
                        (struct reading){.noun = "lines", .read_page = read_logs}, argc, argv);
}

static muster_status list_routes(struct admin *admin)
{
    const bool is_json = *(const char **)admin->context != NULL;
    Muster__V1__ListRoutesRequest request = MUSTER__V1__LIST_ROUTES_REQUEST__INIT;
    request.job = admin->job;
    request.run_id = admin->run_id;
    struct table table;
    table_init(&table, (const char *const[]){"NAME", "ADDRESS", "RANK", "NODE", NULL});
    const Muster__V1__ListRoutesResponse *page;
    while ((page = admin_call(admin, &method_list_routes, &request.base)) != NULL) {
        for (size_t i = 0; is_json && i < page->n_routes; i++)
            admin_print_json(&page->routes[i]->base, &admin->error);
        for (size_t i = 0; !is_json && i < page->n_routes; i++) {
            const Muster__V1__Route *route = page->routes[i];
            table_add(&table, "%s", route->name);
            table_add(&table, "%s", route->address);
            table_add(&table, route->rank >= 0 ? "%d" : "-", route->rank);
            table_add(&table, "%s", route->node_id);
        }
        request.page_token = page->next_page_token;
        if (request.page_token[0] == '\0' || admin->error.status != MUSTER_OK)
            break;
    }
    if (is_json || admin->error.status != MUSTER_OK)
        buffer_fini(&table.cells);
    else
        table_print(&table);
    return admin->error.status;
}

int command_routes(int argc, char **argv)
{
    const char *json = NULL;
    const struct flag flag = {"json", NULL, "print one object a line", &json};
    return admin_main(
        &(struct admin_command){
            .spec = {.command = "muster routes",
                     .arguments = "JOB [--json]",
                     .summary = "Shows where a job's actors can be reached.",
                     .flags = &flag,
                     .flag_count = 1,
                     .least_operands = 1,
                     .most_operands = 1},
            .run = list_routes,
            .context = &json,
        },
        argc, argv);
}
