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

/* By level, ending in NULL. */
extern const char *const log_level_names[];

/* What is left of the lines that one sort of warning may have for now. */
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

/* All accept a NULL log, write one line, and escape what they are given. */
PRINTF_LIKE(3) void log_write(struct log *log, enum log_level level, const char *format, ...);

/* Warnings that others can cause, and that so are limited in rate. Each sort has its own limit, so
 * that a stranger's junk cannot hide what a known caller was denied. Reminders are not urgent. */
PRINTF_LIKE(2) void log_refusal(struct log *log, const char *format, ...);
PRINTF_LIKE(2) void log_denial(struct log *log, const char *format, ...);
PRINTF_LIKE(2) void log_reminder(struct log *log, const char *format, ...);
