#include "client/comm/call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/algorithms/algorithm.h"
#include "client/algorithms/selection.h"
#include "client/comm/buffer_sizes.h"
#include "client/executor/header.h"
#include "client/executor/transfer.h"
#include "client/mesh/mesh.h"
#include "common/base/limits.h"
#include "common/tensor/dtype.h"
#include "common/tensor/integer_average.h"
#include "common/tensor/kernel.h"

static muster_status too_large(size_t count, muster_error *error)
{
    return error_set(error, MUSTER_INVALID_ARGUMENT, "count is %zu, which no buffer can hold",
                     count);
}

static muster_status read_reduction(const muster_comm *comm, const muster_collective *stated,
                                    struct call *call, muster_error *error)
{
    const struct kernel_set *kernels = comm->node->kernels;
    const size_t own_index = (size_t)stated->op - FIRST_OWN_REDUCTION;
    const bool is_own = own_index < comm->reduction_count;
    if (!is_own && reduction_name(stated->op)[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "op is %d, which is no reduction",
                         stated->op);
    if (is_own != (stated->dtype == MUSTER_CUSTOM))
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "MUSTER_CUSTOM and an op from muster_comm_add_reduction go only with each other");
    call->header.reduction = (uint8_t)stated->op;
    if (is_own) {
        call->collective.own = &comm->reductions[own_index];
        call->header.element_bytes = call->collective.element_bytes =
            call->collective.own->element_bytes;
        return MUSTER_OK;
    }

    call->collective.reduce = kernel_find(kernels, stated->dtype, stated->op);
    if (call->collective.reduce == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is for integers, not %s",
                         reduction_name(stated->op), dtype_name(stated->dtype));
    if (stated->op == MUSTER_AVG && stated->dtype <= MUSTER_U64) {
        const struct integer_average average = integer_average_of(kernels, stated->dtype);
        call->header.element_bytes = call->wide_bytes = average.wide_bytes;
        call->widen = average.widen;
        call->collective.reduce = average.add;
        call->divide = average.divide;
        call->narrow = average.narrow;
        return MUSTER_OK;
    }
    /* A sum of 16-bit floats may overflow where their average would not. */
    if (kernels->wideners[stated->dtype] != NULL &&
        (comm->topology.is_reproducible || stated->op == MUSTER_AVG)) {
        call->widen = kernels->wideners[stated->dtype];
        call->narrow = kernels->narrowers[stated->dtype];
        call->wide_bytes = sizeof(float);
        call->collective.reduce = kernels->table[MUSTER_F32][stated->op];
    }
    if (stated->op == MUSTER_AVG)
        call->divide = kernels->dividers[call->widen != NULL ? MUSTER_F32 : stated->dtype];
    return MUSTER_OK;
}

static muster_status read_scalars(const muster_comm *comm, const muster_collective *stated,
                                  struct call *call, muster_error *error)
{
    const struct call_form *form = &call_forms[stated->operation];
    if (form->has_root && (stated->root < 0 || stated->root >= mesh_size(comm->mesh)))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "root is %d, but the ranks are 0 to %d",
                         stated->root, mesh_size(comm->mesh) - 1);
    call->header.root = form->has_root ? stated->root : 0;
    call->collective.shape.root = (uint32_t)call->header.root;

    call->header.dtype = header_dtype(stated->dtype);
    call->collective.element_bytes = dtype_size(stated->dtype);
    if (call->collective.element_bytes == 0 && !(form->reduces && stated->dtype == MUSTER_CUSTOM))
        return error_set(
            error, MUSTER_INVALID_ARGUMENT, "dtype is %d, which is no type%s", stated->dtype,
            stated->dtype == MUSTER_CUSTOM ? " without a reduction; use MUSTER_U8" : "");
    return form->reduces ? read_reduction(comm, stated, call, error) : MUSTER_OK;
}

/* Fills `starts`, and raises the shape's count to the longest block. */
static muster_status read_counts(const size_t *counts, size_t *starts, struct shape *shape,
                                 muster_error *error)
{
    if (counts == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the list of counts is NULL");
    starts[0] = 0;
    for (uint32_t rank = 0; rank < shape->size; rank++) {
        if (__builtin_add_overflow(starts[rank], counts[rank], &starts[rank + 1]))
            return too_large(counts[rank], error);
        shape->count = MAX(shape->count, counts[rank]);
    }
    return MUSTER_OK;
}

static muster_status read_lists(const muster_collective *stated, struct block_offsets *offsets,
                                struct call *call, muster_error *error)
{
    const struct call_form *form = &call_forms[stated->operation];
    struct shape *shape = &call->collective.shape;
    const size_t length = (size_t)shape->size + 1;
    if (offsets->starts == NULL && (offsets->starts = calloc(2 * length, sizeof(size_t))) == NULL)
        return error_no_memory(error);

    muster_status status = MUSTER_OK;
    if (form->input == MUSTER_BLOCKS_LISTED) {
        shape->input_starts = offsets->starts;
        status = read_counts(stated->in_counts, offsets->starts, shape, error);
    }
    if (status == MUSTER_OK && form->output == MUSTER_BLOCKS_LISTED) {
        shape->output_starts = offsets->starts + length;
        status = read_counts(stated->out_counts, offsets->starts + length, shape, error);
    }
    if (status != MUSTER_OK)
        return status;
    if (form->input != form->output) {
        header_describe_list(&call->header,
                             form->input == MUSTER_BLOCKS_LISTED ? shape->input_starts
                                                                 : shape->output_starts,
                             shape->size);
        return MUSTER_OK;
    }
    /* In an alltoallv each rank has lists of its own, so the header cannot describe them, and only
     * the messages' lengths can be compared. */
    if (stated->in_counts[shape->rank] != stated->out_counts[shape->rank])
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "rank %u sends itself %zu elements, but expects %zu", shape->rank,
                         stated->in_counts[shape->rank], stated->out_counts[shape->rank]);
    return MUSTER_OK;
}

/* Where this rank's block lies, in whichever buffer has a block for each rank. */
static struct span own_block(const struct shape *shape)
{
    return block_of(shape, shape->input_starts != NULL ? shape->input_starts : shape->output_starts,
                    shape->rank);
}

static muster_status measure(const struct collective *collective, int32_t blocks,
                             const size_t *starts, size_t *bytes, muster_error *error)
{
    const struct shape *shape = &collective->shape;
    const size_t block_count = blocks == MUSTER_BLOCKS_ONE ? own_block(shape).count : shape->count;
    const size_t listed_count = blocks == MUSTER_BLOCKS_LISTED ? starts[shape->size] : 0;
    size_t count;
    if (!buffer_count_elements(blocks, block_count, listed_count, shape->size, &count) ||
        __builtin_mul_overflow(count, collective->element_bytes, bytes) || *bytes > PTRDIFF_MAX)
        return too_large(shape->count, error);
    return MUSTER_OK;
}

static muster_status check_overlap(const struct call_form *form, struct collective *collective,
                                   size_t in_bytes, size_t out_bytes, muster_error *error)
{
    const struct shape *shape = &collective->shape;
    const size_t own_offset =
        form->input != form->output ? own_block(shape).start * collective->element_bytes : 0;
    const size_t in_offset = form->input == MUSTER_BLOCKS_ONE ? own_offset : 0;
    const size_t out_offset = own_offset - in_offset;
    if (collective->input == collective->output) {
        collective->input += in_offset;
        collective->output += out_offset;
    }
    const uintptr_t in = (uintptr_t)collective->input;
    const uintptr_t out = (uintptr_t)collective->output;
    if (in >= out + out_bytes || out >= in + in_bytes)
        return MUSTER_OK;
    if (in + out_offset != out + in_offset)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "in and out overlap, without being in place");
    if (shape->input_starts != NULL && shape->output_starts != NULL &&
        memcmp(shape->input_starts, shape->output_starts, (shape->size + 1) * sizeof(size_t)) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "in place, in_counts and out_counts must be equal");
    return MUSTER_OK;
}

static muster_status read_buffers(const muster_collective *stated, struct call *call,
                                  muster_error *error)
{
    const struct call_form *form = &call_forms[stated->operation];
    struct collective *collective = &call->collective;
    const struct shape *shape = &collective->shape;
    const bool is_root = shape->rank == shape->root;
    size_t in_bytes;
    size_t out_bytes;
    if (measure(collective, call_form_input(form, is_root), shape->input_starts, &in_bytes,
                error) != MUSTER_OK ||
        measure(collective, call_form_output(form, is_root), shape->output_starts, &out_bytes,
                error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;

    collective->input = stated->operation == MUSTER_BROADCAST ? stated->out : stated->in;
    collective->output = stated->out;
    call->has_blocks = form->input != MUSTER_BLOCKS_ONE;
    call->output_count = form->reduces && out_bytes > 0 ? own_block(shape).count : 0;
    if ((in_bytes > 0 && collective->input == NULL) ||
        (out_bytes > 0 && collective->output == NULL))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is NULL, but must hold %zu bytes",
                         out_bytes > 0 && collective->output == NULL ? "out" : "in",
                         out_bytes > 0 && collective->output == NULL ? out_bytes : in_bytes);
    return in_bytes > 0 && out_bytes > 0
               ? check_overlap(form, collective, in_bytes, out_bytes, error)
               : MUSTER_OK;
}

/* If `offsets` is NULL, the buffers are not looked at and lists of counts are refused. */
static muster_status read_data(const muster_comm *comm, const muster_collective *stated,
                               struct block_offsets *offsets, struct call *call,
                               muster_error *error)
{
    const struct call_form *form = &call_forms[stated->operation];
    struct shape *shape = &call->collective.shape;
    muster_status status = read_scalars(comm, stated, call, error);
    if (form->input != MUSTER_BLOCKS_LISTED && form->output != MUSTER_BLOCKS_LISTED)
        call->header.count = shape->count = stated->count;
    else if (offsets == NULL)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "%s takes a list of counts, which a shape cannot give",
                           operation_name(stated->operation));
    else if (status == MUSTER_OK)
        status = read_lists(stated, offsets, call, error);
    shape->stride = shape->count;
    return status == MUSTER_OK && offsets != NULL ? read_buffers(stated, call, error) : status;
}

/* Sets every field that a call may leave as it is. The runner sets the rest of the collective.
 * Clearing the whole struct would cost a short call a twentieth of its time. */
static void start_call(const muster_comm *comm, const muster_collective *stated, struct call *call)
{
    call->operation = stated->operation;
    call->header = (struct header){.operation = (uint8_t)stated->operation};
    call->divide = NULL;
    call->widen = call->narrow = NULL;
    call->wide_bytes = call->output_count = 0;
    call->has_blocks = false;
    call->timeout_ms = stated->timeout_ms != 0 ? stated->timeout_ms : comm->op_timeout_ms;

    struct collective *collective = &call->collective;
    collective->shape = (struct shape){.rank = (uint32_t)mesh_rank(comm->mesh),
                                       .size = comm->topology.size,
                                       .hosts = &comm->hosts};
    collective->input = collective->output = collective->operands = NULL;
    collective->element_bytes = collective->operand_bytes = 0;
    collective->reduce = NULL;
    collective->own = NULL;
}

muster_status call_prepare(const muster_comm *comm, const muster_collective *stated,
                           struct block_offsets *offsets, struct call *call, muster_error *error)
{
    const muster_operation operation = stated->operation;
    if (operation <= 0 || operation >= OPERATION_END)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "operation is %d, which is no collective",
                         operation);
    if (stated->timeout_ms < 0 || stated->timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "timeout_ms is %" PRId64 ": expected 0 to a year", stated->timeout_ms);
    start_call(comm, stated, call);
    struct collective *collective = &call->collective;
    const muster_status status =
        operation != MUSTER_BARRIER ? read_data(comm, stated, offsets, call, error) : MUSTER_OK;
    if (status != MUSTER_OK)
        return status;

    /* Copying the struct whole would have to wait for the stores that have just filled it. */
    const struct choice choice = selection_choose(
        &comm->topology, operation, collective->shape.count * collective->element_bytes);
    collective->choice.method = choice.method;
    collective->choice.algorithm = choice.algorithm;
    collective->choice.segment_bytes = choice.segment_bytes;
    collective->choice.needs_scratch = choice.needs_scratch;
    call->header.method = (uint8_t)(collective->choice.method |
                                    (comm->topology.is_reproducible ? HEADER_REPRODUCIBLE : 0));
    return MUSTER_OK;
}

muster_status call_describe(const muster_comm *comm, const muster_collective *stated,
                            struct header *out, muster_error *error)
{
    struct call call;
    const muster_status status = call_prepare(comm, stated, NULL, &call, error);
    if (status == MUSTER_OK)
        *out = call.header;
    return status;
}

bool call_has_root(muster_operation operation)
{
    return call_forms[operation].has_root;
}
