/* Fuzzes the bytes that a member can send on an open link, to a collective or to a tagged receive.
 * The first four bytes of the input choose the call's operation, count and dtype, and the link's
 * piece size. The rest are the peer's bytes. A header that starts with '=' is replaced by the
 * correct one, so that the fuzzer reaches the code after the header's check. */
#include "client/comm/call.h"
#include "client/p2p/p2p_match.h"
#include "common/tensor/dtype.h"
#include "tests/fuzz/fuzz.h"

enum {
    CHOICES = 4
};

struct script {
    struct link link;
    const uint8_t *at;
    size_t left;
    size_t piece;
};

static ssize_t discard_sent(struct link *link UNUSED, const void *head UNUSED, size_t head_size,
                            const void *data UNUSED, size_t size)
{
    return (ssize_t)(head_size + size);
}

static int flush(struct link *link UNUSED)
{
    return 1;
}

static ssize_t peek(struct link *link, size_t wanted UNUSED, const uint8_t **data)
{
    const struct script *script = (struct script *)link;
    *data = script->at;
    return script->left > 0 ? (ssize_t)MIN(script->left, script->piece) : -1;
}

static void release(struct link *link, size_t size)
{
    struct script *script = (struct script *)link;
    REQUIRE(size <= script->left);
    script->at += size;
    script->left -= size;
}

static struct link *link_to(void *script, uint32_t rank UNUSED)
{
    return script;
}

static void agree(uint8_t *bytes, size_t size, const struct header *header)
{
    if (size >= sizeof *header && bytes[0] == '=')
        memcpy(bytes, header, offsetof(struct header, length));
}

static void collect(muster_comm *comm, const muster_collective *collective, struct script *script)
{
    struct call call;
    if (call_prepare(comm, collective, &comm->offsets, &call, NULL) != MUSTER_OK)
        return;
    const struct header *header = history_add(&comm->history, 1, &call.header);
    const struct executor *executor = &comm->runner.executor;
    agree((uint8_t *)script->at, script->left, header);
    enum step step = runner_start(&comm->runner, &call, header);
    REQUIRE(step != STEP_NO_MEMORY);
    while (step == STEP_PROGRESS)
        step = runner_step(&comm->runner);
    muster_error error;
    REQUIRE(step != STEP_BLOCKED);
    if (step == STEP_MISMATCH) {
        history_explain(&comm->history, 0, executor->fault_expected_bytes, &executor->fault_header,
                        1, &error);
        fuzz_check_error(&error);
    } else if (step == STEP_NOTICE) {
        REQUIRE(error_of_notice(&error, &executor->notice) != MUSTER_OK);
    }
}

static void ignore_end(struct p2p_message *message UNUSED, const muster_error *error UNUSED)
{
}

static void receive(const muster_collective *collective, struct script *script)
{
    struct p2p_match_shared shared = {.on_end = ignore_end};
    struct p2p_message messages[2];
    struct p2p_match match = {.peer_rank = 1, .shared = &shared};
    muster_error error;
    enum step step = STEP_PROGRESS;
    for (int32_t tag = 1; tag >= 0 && step == STEP_PROGRESS; tag--) {
        messages[tag] = (struct p2p_message){
            .peer = 1,
            .header = {.count = collective->count,
                       .root = tag,
                       .operation = HEADER_TAGGED,
                       .dtype = header_dtype(collective->dtype),
                       .length = collective->count * dtype_size(collective->dtype)},
            .data = collective->out};
        agree((uint8_t *)script->at, script->left, &messages[tag].header);
        step = p2p_match_add(&match, &messages[tag], &error);
        while (step == STEP_PROGRESS && p2p_match_is_receiving(&match))
            step = p2p_match_receive(&match, &script->link, &error);
    }
    REQUIRE(shared.unexpected_bytes <= LIMIT_UNEXPECTED_BYTES);
    p2p_match_clear(&match, &(muster_error){MUSTER_ABORTED});
    REQUIRE(shared.unexpected_bytes == 0 && shared.missing_bytes == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct link_ops ops = {.send = discard_sent,
                                        .flush = flush,
                                        .peek = peek,
                                        .release = release,
                                        .receive = link_receive_by_peeking};
    static muster_node node = {.kernels = &kernels_portable};
    const muster_dtype dtype = size >= CHOICES ? data[2] % 16 : 0;
    if (dtype_size(dtype) == 0)
        return 0;
    uint8_t *bytes = (uint8_t *)fuzz_text(data + CHOICES, size - CHOICES);
    struct script script = {
        .link = {&ops}, .at = bytes, .left = size - CHOICES, .piece = data[3] + 1U};
    struct mesh mesh = {.size = 2};
    muster_comm comm = {.mesh = &mesh,
                        .node = &node,
                        .topology = {.size = 2, .memory_domains = 1},
                        .runner.executor = {link_to, &script}};

    /* Buffers are no larger than the call may use, so that the sanitizer sees any excess. */
    const muster_operation operation = data[0] % OPERATION_END;
    const size_t block_bytes = data[1] % 32 * dtype_size(dtype);
    const bool gathers =
        operation == MUSTER_ALLGATHER || operation == MUSTER_GATHER || operation == MUSTER_ALLTOALL;
    const muster_collective collective = {
        .operation = operation,
        .dtype = dtype,
        .op = MUSTER_MAX,
        .in = calloc(2, block_bytes + 1),
        .out = malloc((gathers ? 2 : 1) * block_bytes + (block_bytes == 0)),
        .count = data[1] % 32};
    if (operation != 0)
        collect(&comm, &collective, &script);
    else
        receive(&collective, &script);

    runner_fini(&comm.runner);
    free(comm.offsets.starts);
    free((void *)collective.in);
    free(collective.out);
    free(bytes);
    return 0;
}
