/* Runs one call on the executor, and does the local work around it. It provides memory to work in,
 * and divides an average. If the elements are reduced in a wider type, it widens, reduces and
 * narrows them a piece at a time. */
#pragma once

#include "client/executor/executor.h"
#include "client/executor/pipeline_depth.h"
#include "client/executor/prepared_call.h"

/* Memory that grows to the most that any call has needed, and is kept. */
struct workspace {
    uint8_t *memory;
    size_t capacity;
};

struct runner {
    const struct call *call;
    struct workspace scratch;
    struct workspace operands;
    struct workspace wide;
    size_t piece_start; /* Where the current piece starts within each block, in elements. */
    size_t piece_count;
    uint32_t short_polls; /* The `polls` of short_call_run. */
    struct depth_agreement agreement;
    bool is_agreeing; /* The executor is running an exchange of the agreement, not the call. */
    struct executor executor;
};

/* Starts a call. The call and the header must stay valid until the last step. Returns STEP_DONE if
 * the call has ended already, STEP_NO_MEMORY, or else STEP_PROGRESS. */
enum step runner_start(struct runner *runner, const struct call *call, const struct header *header);

/* Advances the call as executor_step does. After STEP_DONE the output is complete. */
enum step runner_step(struct runner *runner);

/* Frees the workspaces. A zeroed runner is ready for use, and has none. */
void runner_fini(struct runner *runner);
