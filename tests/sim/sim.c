#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/unit.h"

uint32_t sim_random(struct sim *sim, uint32_t bound)
{
    return unit_random(&sim->random, bound);
}

bool sim_chance(struct sim *sim, uint32_t per_mille)
{
    return sim_random(sim, 1000) < per_mille;
}

void sim_trace(const struct sim *sim, const char *format, ...)
{
    if (!sim->is_verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%6" PRId64 "  ", sim->now_ms - START_MS);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
}

void sim_fail(const struct sim *sim, const char *condition, const char *file, int line)
{
    fflush(stdout);
    fprintf(stderr,
            "%s:%d: at %" PRId64 " ms, not so: %s\nReplay it with: simulate %" PRIu64 " 1\n", file,
            line, sim->now_ms - START_MS, condition, sim->seed);
    _Exit(EXIT_FAILURE);
}
