/* Monotonic time. Deadlines are absolute, in milliseconds on this clock. */
#pragma once

#include <stdint.h>
#include <time.h>

#define DEADLINE_NEVER INT64_MAX

static inline int64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The offset that currently turns the monotonic clock into the time since 1970. */
static inline int64_t clock_calendar_offset_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + (now.tv_nsec - clock_now_ns()) / 1000000;
}

static inline int64_t clock_now_ms(void)
{
    return clock_now_ns() / 1000000;
}
