/* Measures how long a wait has lasted, without the time in which the process or its job was
 * suspended, as by Ctrl-Z or a debugger.
 *
 * A process cannot see that it is stopped, but it can see afterwards that it did not run. Every
 * wait reads its stopwatch at least every 100 ms, so a much longer gap between two reads is time
 * in which the process was stopped, and only the start of such a gap is counted. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    STOPWATCH_LONGEST_GAP_NS = 250 * 1000 * 1000
};

struct stopwatch {
    int64_t read_ns; /* When the stopwatch was started or last read. */
    int64_t elapsed_ns;
};

static inline struct stopwatch stopwatch_start(int64_t now_ns)
{
    return (struct stopwatch){.read_ns = now_ns};
}

/* Returns the time counted so far. If `is_held`, the time since the last read is not counted. */
static inline int64_t stopwatch_read_ns(struct stopwatch *watch, int64_t now_ns, bool is_held)
{
    const int64_t gap_ns = now_ns - watch->read_ns;
    watch->read_ns = now_ns;
    if (!is_held && gap_ns > 0)
        watch->elapsed_ns += gap_ns < STOPWATCH_LONGEST_GAP_NS ? gap_ns : STOPWATCH_LONGEST_GAP_NS;
    return watch->elapsed_ns;
}
