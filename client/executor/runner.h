/* Runs one call on the executor, with the local work around it: memory to work in, the division of
 * an average, and reducing in a wider type, a piece at a time. */
#pragma once

#include "client/executor/executor.h"
#include "client/executor/prepared_call.h"

/* Grows to what calls have needed, and stays. */
struct workspace {
    uint8_t *memory;
    size_t capacity;
};

struct runner {
    struct executor executor;
    const struct call *call;
    struct workspace scratch;
    struct workspace operands;
    struct workspace wide;
    size_t piece_start; /* Within each block. */
    size_t piece_count;
};

/* The call and the header must stay until the last step. False if memory ran out. */
bool runner_start(struct runner *runner, const struct call *call, const struct header *header);
enum step runner_step(struct runner *runner);
void runner_fini(struct runner *runner);
