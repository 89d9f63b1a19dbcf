#include "server/ops/metrics_page.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/limits.h"

PRINTF_LIKE(2) static void add(struct metrics_page *page, const char *format, ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    page->is_whole &= buffer_append(page->text, line, strlen(line));
}

void metrics_begin(struct metrics_page *page, const char *name, const char *help)
{
    page->name = name;
    add(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
        strstr(name, "_total") != NULL ? "counter" : "gauge");
}

void metrics_add(struct metrics_page *page, const char *label, const char *value, double number)
{
    add(page, "%s{%s=\"%s\"} %.15g\n", page->name, label, value, number);
}

void metrics_add_single(struct metrics_page *page, const char *name, const char *help,
                        double number)
{
    metrics_begin(page, name, help);
    add(page, "%s %.15g\n", name, number);
}

void metrics_add_process(struct metrics_page *page)
{
    metrics_begin(page, "muster_build_info", "The release that is running.");
    metrics_add(page, "version", MUSTER_VERSION_TEXT, 1);
    metrics_add_single(page, "process_cpu_seconds_total", "Processor time, user and system.",
                       (double)clock() / CLOCKS_PER_SEC);
    struct buffer sizes = {0};
    const char *resident = file_read("/proc/self/statm", KIB, &sizes, NULL) == MUSTER_OK
                               ? strchr((const char *)buffer_data(&sizes), ' ')
                               : NULL;
    if (resident != NULL)
        metrics_add_single(page, "process_resident_memory_bytes", "Resident memory.",
                           strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE));
    buffer_fini(&sizes);
}

void metrics_add_connections(struct metrics_page *page, const struct rpc_server *server)
{
    const struct rpc_stats stats = rpc_server_get_stats(server);
    metrics_begin(page, "muster_connections", "Connections, by whether their caller is known.");
    metrics_add(page, "state", "admitted", (double)stats.connections);
    metrics_add(page, "state", "stranger", (double)stats.strangers);
    metrics_add_single(page, "muster_refused_connections_total",
                       "Connections refused for their certificate or protocol, or at a limit.",
                       (double)stats.refused_connections);
    metrics_add_single(page, "muster_unsent_bytes", "Responses that callers have not read.",
                       (double)stats.unsent_bytes);
    if (stats.first_expiry_s != INT64_MAX)
        metrics_add_single(page, "muster_caller_expiry_timestamp_seconds",
                           "When the first certificate of a connected caller expires.",
                           (double)stats.first_expiry_s);
}
