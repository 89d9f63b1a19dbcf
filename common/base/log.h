/* A daemon's log on standard error. The library never uses one. */
#pragma once

#include <stdint.h>

#include "common/base/macros.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO
};

/* By level, ending in NULL. */
extern const char *const log_level_names[];

struct log {
    enum log_level level;
    int64_t window_start_ms;
    uint32_t window_count;
};

/* Both accept a NULL log, write one line, and escape what they are given. */
PRINTF_LIKE(3) void log_write(struct log *log, enum log_level level, const char *format, ...);

/* A warning that strangers can cause, and so is limited in rate. */
PRINTF_LIKE(2) void log_refusal(struct log *log, const char *format, ...);
