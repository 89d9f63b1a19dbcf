#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    LINE_BYTES = 1024,
    WINDOW_MS = 10000,
    WINDOW_REFUSALS = 20
};

const char *const log_level_names[] = {"error", "warning", "info", NULL};

__attribute__((format(printf, 2, 0))) static void write_line(enum log_level level,
                                                             const char *format, va_list arguments)
{
    char draft[LINE_BYTES];
    char line[LINE_BYTES];
    vsnprintf(draft, sizeof draft, format, arguments);
    text_escape(line, sizeof line, draft);

    struct timespec now;
    struct tm parts;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", stamp, now.tv_nsec / 1000000, log_level_names[level],
            line);
}

void log_write(struct log *log, enum log_level level, const char *format, ...)
{
    if (log == NULL || level > log->level)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

void log_refusal(struct log *log, const char *format, ...)
{
    if (log == NULL || log->level < LOG_LEVEL_WARNING)
        return;

    const int64_t now_ms = clock_now_ms();
    if (log->window_count == 0 || now_ms - log->window_start_ms >= WINDOW_MS) {
        log->window_start_ms = now_ms;
        log->window_count = 0;
    }
    if (log->window_count > WINDOW_REFUSALS)
        return;
    if (log->window_count++ == WINDOW_REFUSALS) {
        log_write(log, LOG_LEVEL_WARNING, "more than %d refusals in %d s; the rest are not logged",
                  WINDOW_REFUSALS, WINDOW_MS / 1000);
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line(LOG_LEVEL_WARNING, format, arguments);
    va_end(arguments);
}
