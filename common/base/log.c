#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/text.h"

enum {
    LINE_BYTES = 2048
};

const char *const log_level_names[] = {"error", "warning", "info", NULL};

/* Quotes text for JSON. Escaped text has no control characters, so only quotes and backslashes are
 * left to handle. */
static void quote(char *to, const char *from)
{
    do {
        if (*from == '"' || *from == '\\')
            *to++ = '\\';
    } while ((*to++ = *from++) != '\0');
}

__attribute__((format(printf, 3, 0))) static void
write_line(const struct log *log, enum log_level level, const char *format, va_list arguments)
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
    text_append(stamp, sizeof stamp, ".%03ldZ", now.tv_nsec / 1000000);
    if (!log->is_json) {
        fprintf(stderr, "%s %s: %s\n", stamp, log_level_names[level], line);
        return;
    }
    char quoted[2 * LINE_BYTES];
    quote(quoted, line);
    fprintf(stderr, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"%s\"}\n", stamp,
            log_level_names[level], quoted);
}

void log_write(struct log *log, enum log_level level, const char *format, ...)
{
    if (log == NULL || level > log->level)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(log, level, format, arguments);
    va_end(arguments);
}

static bool pass_rate_limit(struct log *log, struct log_rate_limit *rate_limit, int64_t window_ms,
                            const char *plural)
{
    const int64_t now_ms = clock_now_ms();
    if (rate_limit->count == 0 || now_ms - rate_limit->start_ms >= window_ms)
        *rate_limit = (struct log_rate_limit){now_ms};
    if (rate_limit->count == LIMIT_LOGGED_LINES)
        log_write(log, LOG_LEVEL_WARNING, "more than %d %s in %s; the rest are not logged",
                  LIMIT_LOGGED_LINES, plural, text_duration(window_ms).text);
    rate_limit->count = MIN(rate_limit->count + 1, LIMIT_LOGGED_LINES + 1);
    return log->level >= LOG_LEVEL_WARNING && rate_limit->count <= LIMIT_LOGGED_LINES;
}

#define DEFINE_RATE_LIMITED(name, rate_limit, window_ms)                                           \
    void name(struct log *log, const char *format, ...)                                            \
    {                                                                                              \
        if (log == NULL || !pass_rate_limit(log, &log->rate_limit, window_ms, #rate_limit))        \
            return;                                                                                \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_line(log, LOG_LEVEL_WARNING, format, arguments);                                     \
        va_end(arguments);                                                                         \
    }

DEFINE_RATE_LIMITED(log_refusal, refusals, LIMIT_REFUSALS_MS)
DEFINE_RATE_LIMITED(log_denial, denials, LIMIT_REFUSALS_MS)
DEFINE_RATE_LIMITED(log_reminder, reminders, LIMIT_REMINDERS_MS)
