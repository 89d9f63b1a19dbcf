/* A daemon's log on standard error. The library never uses one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/macros.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO
};

/* The levels' names, indexed by level and ending in NULL. */
extern const char *const log_level_names[];

/* Counts the lines that one sort of warning has written in the current period. */
struct log_rate_limit {
    int64_t start_ms;
    uint32_t count;
};

struct log {
    enum log_level level;
    bool is_json; /* One object a line, with time, level and message. */
    struct log_rate_limit refusals;
    struct log_rate_limit denials;
    struct log_rate_limit reminders;
};

/* Writes one line, and escapes its text. Every function here accepts a NULL log. */
PRINTF_LIKE(3) void log_write(struct log *log, enum log_level level, const char *format, ...);

/* Warns of a refused connection or request. Remote callers can cause refusals, denials and
 * reminders, so all three are limited in rate. Each sort has its own limit, so that a stranger's
 * junk cannot hide what a known caller was denied. */
PRINTF_LIKE(2) void log_refusal(struct log *log, const char *format, ...);

/* Warns that a known caller was denied something. */
PRINTF_LIKE(2) void log_denial(struct log *log, const char *format, ...);

/* Warns of something that is not urgent, such as a certificate that will expire. */
PRINTF_LIKE(2) void log_reminder(struct log *log, const char *format, ...);
