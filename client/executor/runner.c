#include "client/executor/runner.h"

#include <stdlib.h>

#include "client/algorithms/algorithm.h"
#include "client/executor/header.h"
#include "client/executor/short_call.h"
#include "client/executor/transfer.h"
#include "common/base/limits.h"
#include "common/tensor/float_mode.h"

enum {
    WIDE_BYTES = 1 * MIB,
    OPERAND_BYTES = 8 * KIB,
    ALIGNMENT = 64
};

static size_t aligned(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static bool reserve(struct workspace *workspace, size_t size)
{
    if (size <= workspace->capacity)
        return true;
    free(workspace->memory);
    workspace->memory = aligned_alloc(ALIGNMENT, aligned(size));
    workspace->capacity = workspace->memory != NULL ? size : 0;
    return workspace->memory != NULL;
}

static uint32_t blocks_of(const struct call *call)
{
    return call->has_blocks ? call->collective.shape.size : 1;
}

/* The wide workspace holds where each block's share of the piece starts, and then those shares. */
static size_t wide_starts_bytes(const struct call *call)
{
    return aligned((blocks_of(call) + 1) * sizeof(size_t));
}

/* Widens the next piece of every block, and reduces those in place. */
static void start_piece(struct runner *runner)
{
    struct collective *piece = &runner->executor.call;
    const struct call *call = runner->call;
    struct shape whole = call->collective.shape;
    size_t *starts = (size_t *)runner->wide.memory;
    uint8_t *values = runner->wide.memory + wide_starts_bytes(call);
    const size_t narrow_bytes = call->collective.element_bytes;
    whole.skipped = runner->piece_start;
    whole.count = runner->piece_count =
        MIN(MAX(WIDE_BYTES / call->wide_bytes / blocks_of(call), 1), whole.stride - whole.skipped);

    starts[0] = 0;
    const struct float_mode callers = float_mode_set_default();
    for (uint32_t block = 0; block < blocks_of(call); block++) {
        const struct span share = block_of(&whole, whole.input_starts, block);
        if (share.count > 0)
            call->widen(values + starts[block] * call->wide_bytes,
                        call->collective.input + (share.start + whole.skipped) * narrow_bytes,
                        share.count);
        starts[block + 1] = starts[block] + share.count;
    }
    float_mode_restore(&callers);
    piece->shape.count = piece->shape.stride = whole.count;
    piece->shape.input_starts = starts;
    piece->input = values;
    piece->output = values + starts[call->has_blocks ? whole.rank : 0] * call->wide_bytes;
    executor_start(&runner->executor, (struct call_position){0});
}

static void end_piece(const struct runner *runner)
{
    const struct call *call = runner->call;
    uint8_t *result = runner->executor.call.output;
    if (call->output_count <= runner->piece_start)
        return;
    const size_t count = MIN(runner->piece_count, call->output_count - runner->piece_start);
    const struct float_mode callers = float_mode_set_default();
    if (call->divide != NULL)
        call->divide(result, count, call->collective.shape.size);
    call->narrow(call->collective.output + runner->piece_start * call->collective.element_bytes,
                 result, count);
    float_mode_restore(&callers);
}

static void divide_output(const struct call *call)
{
    const struct float_mode callers = float_mode_set_default();
    call->divide(call->collective.output, call->output_count, call->collective.shape.size);
    float_mode_restore(&callers);
}

static bool provide_memory(struct runner *runner, struct collective *collective)
{
    const size_t unit = collective->element_bytes;
    if (collective->choice.needs_scratch &&
        !reserve(&runner->scratch,
                 2 * MAX(collective->choice.segment_bytes, unit) * collective->depth))
        return false;
    collective->scratch = runner->scratch.memory;
    if (collective->reduce == NULL && collective->own == NULL)
        return true;

    const size_t operand_bytes = aligned(MAX(unit, OPERAND_BYTES));
    if (!reserve(&runner->operands, 3 * operand_bytes))
        return false;
    collective->operands = runner->operands.memory;
    collective->operand_bytes = operand_bytes;
    return true;
}

static enum step start_executor(struct runner *runner, const struct call *call,
                                const struct header *header, struct call_position from)
{
    struct collective *collective = &runner->executor.call;
    *collective = call->collective;
    collective->header = header;
    collective->depth = 1;
    runner->piece_start = 0;
    if (call->widen != NULL)
        collective->element_bytes = call->wide_bytes;
    const bool is_deep = call->widen == NULL && pipeline_depth_matters(collective);
    if (is_deep)
        collective->depth = pipeline_depth(&runner->agreement, collective);
    if (!provide_memory(runner, collective))
        return STEP_NO_MEMORY;

    struct collective exchange;
    runner->is_agreeing =
        is_deep && pipeline_depth_next_exchange(&runner->agreement, collective, &exchange);
    if (runner->is_agreeing)
        *collective = exchange;
    if (call->widen == NULL)
        executor_start(&runner->executor, from);
    else if (reserve(&runner->wide,
                     wide_starts_bytes(call) + MAX(WIDE_BYTES, blocks_of(call) * call->wide_bytes)))
        start_piece(runner);
    else
        return STEP_NO_MEMORY;
    return STEP_PROGRESS;
}

enum step runner_start(struct runner *runner, const struct call *call, const struct header *header)
{
    struct call_position from = {0};
    runner->call = call;
    if (!short_call_applies(call) ||
        !short_call_run(&call->collective, header, &runner->executor, runner->short_polls, &from))
        return start_executor(runner, call, header, from);
    if (call->divide != NULL)
        divide_output(call);
    return STEP_DONE;
}

enum step runner_step(struct runner *runner)
{
    const struct call *call = runner->call;
    const enum step step = executor_step(&runner->executor);
    if (step != STEP_DONE)
        return step;
    if (runner->is_agreeing)
        return runner_start(runner, call, runner->executor.call.header);
    if (call->widen == NULL) {
        if (call->divide != NULL)
            divide_output(call);
        return STEP_DONE;
    }
    end_piece(runner);
    runner->piece_start += runner->piece_count;
    if (runner->piece_start == call->collective.shape.count)
        return STEP_DONE;
    start_piece(runner);
    return STEP_PROGRESS;
}

void runner_fini(struct runner *runner)
{
    free(runner->scratch.memory);
    free(runner->operands.memory);
    free(runner->wide.memory);
}
