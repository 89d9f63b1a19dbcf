/* Two ranks reduce on the real executor while the thread is in an unusual floating-point mode. */
#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "client/comm/call.h"
#include "common/base/macros.h"
#include "tests/support/test_link.h"
#include "tests/support/unit.h"

enum {
    BYTES = 4096
};

#ifdef __x86_64__
/* Bits to flip in MXCSR, and above those in the x87 control word. */
static const uint64_t modes[] = {0x8000,                    /* Flush results to zero. */
                                 0x0040,                    /* Read subnormal numbers as zero. */
                                 0x2000 | 0x0400ULL << 32,  /* Round down, */
                                 0x4000 | 0x0800ULL << 32,  /* up, */
                                 0x6000 | 0x0C00ULL << 32,  /* and towards zero. */
                                 0x0100ULL << 32,           /* Give a long double 53 bits. */
                                 0x1F80 | 0x003FULL << 32}; /* Trap every exception. */

static uint64_t read_mode(void)
{
    uint16_t control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    return (__builtin_ia32_stmxcsr() & ~0x3FU) | (uint64_t)control << 32;
}

static void write_mode(uint64_t mode)
{
    const uint16_t control = (uint16_t)(mode >> 32);
    __builtin_ia32_ldmxcsr((uint32_t)mode);
    __asm__ volatile("fnclex; fldcw %0" : : "m"(control));
}
#elif defined(__aarch64__)
/* Bits to flip in FPCR: flushing to zero, the three other roundings, the other half-precision
 * format, and the default NaN. */
static const uint64_t modes[] = {1 << 24, 1 << 22, 2 << 22, 3 << 22, 1 << 26, 1 << 25};

static uint64_t read_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void write_mode(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
static const uint64_t modes[] = {FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO};

static uint64_t read_mode(void)
{
    return (uint64_t)fegetround();
}

static void write_mode(uint64_t mode)
{
    fesetround((int)mode);
}
#endif

static struct rank {
    muster_comm comm;
    struct mesh mesh;
    struct link *link;
    struct call call;
    uint8_t input[BYTES];
} ranks[2];

static struct link *link_to(void *context, uint32_t peer UNUSED)
{
    return ((struct rank *)context)->link;
}

static int add_floats(void *left, const void *right, size_t count, void *context UNUSED)
{
    for (size_t i = 0; i < count; i++)
        ((float *)left)[i] += ((const float *)right)[i];
    return 0;
}

/* Random bits, of which half the elements are subnormal or nearly so. */
static void fill(uint8_t *input, muster_dtype dtype, size_t element_bytes, uint64_t *seed)
{
    for (size_t i = 0; i < BYTES; i++)
        input[i] = (uint8_t)unit_random(seed, 256);
    for (size_t end = element_bytes; end <= BYTES; end += 2 * element_bytes) {
        input[end - 1] = 0;
        if (element_bytes > 2)
            input[end - 2] &= 0x1F;
    }
    for (size_t at = 0; dtype == MUSTER_LONG_DOUBLE && at < BYTES; at += element_bytes)
        memcpy(input + at, &(long double){1.0L / (1 + unit_random(seed, 1000))}, element_bytes);
}

static void prepare(struct rank *rank, muster_node *node, muster_dtype dtype, muster_op op,
                    uint8_t *output, uint64_t *seed)
{
    const size_t element_bytes = dtype == MUSTER_CUSTOM ? sizeof(float) : dtype_size(dtype);
    rank->mesh = (struct mesh){.rank = (int32_t)(rank - ranks), .size = 2};
    rank->comm = (muster_comm){&rank->mesh,
                               node,
                               {2, 1},
                               .reductions = {{.element_bytes = sizeof(float), add_floats}},
                               .reduction_count = 1,
                               .runner.executor = {link_to, rank}};
    fill(rank->input, dtype, element_bytes, seed);
    const muster_collective stated = {
        0, MUSTER_ALLREDUCE, dtype, op, .in = rank->input, .out = output, BYTES / element_bytes};
    REQUIRE(call_prepare(&rank->comm, &stated, &rank->comm.offsets, &rank->call, NULL) ==
            MUSTER_OK);
}

static void allreduce(muster_node *node, muster_dtype dtype, muster_op op, uint64_t flipped,
                      uint8_t outputs[2][BYTES])
{
    uint64_t seed = 1;
    struct link *pair[2];
    test_link_pair(BYTES, &seed, pair);
    for (size_t i = 0; i < 2; i++) {
        ranks[i].link = pair[i];
        prepare(&ranks[i], node, dtype, op, outputs[i], &seed);
    }

    const uint64_t usual = read_mode();
    write_mode(usual ^ flipped);
    for (struct rank *rank = ranks; rank < ranks + 2; rank++)
        REQUIRE(runner_start(&rank->comm.runner, &rank->call,
                             history_add(&rank->comm.history, 1, &rank->call.header)) ==
                STEP_PROGRESS);
    for (bool is_done[2] = {false, false}; !is_done[0] || !is_done[1];) {
        for (size_t i = 0; i < 2; i++) {
            const enum step step = is_done[i] ? STEP_DONE : runner_step(&ranks[i].comm.runner);
            REQUIRE(step <= STEP_BLOCKED);
            is_done[i] = step == STEP_DONE;
        }
    }
    /* An x87 exception that was left pending would trap here. */
    volatile long double exact = 1;
    exact += exact;
    const uint64_t found = read_mode();
    write_mode(usual);
    CHECK_NUMBER(found, usual ^ flipped);
    for (size_t i = 0; i < 2; i++) {
        runner_fini(&ranks[i].comm.runner);
        link_free(pair[i]);
    }
}

static void check_every_mode(const struct kernel_set *kernels, muster_dtype dtype, muster_op op)
{
    static muster_node node;
    uint8_t expected[2][BYTES];
    uint8_t found[2][BYTES];
    node.kernels = kernels;
    allreduce(&node, dtype, op, 0, expected);
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        allreduce(&node, dtype, op, modes[i], found);
        CHECK(memcmp(found, expected, sizeof found) == 0);
    }
}

static void built_in_reductions_ignore_the_mode_and_keep_it(void)
{
    for (muster_dtype dtype = 1; dtype < DTYPE_END; dtype++) {
        for (muster_op op = 1; op < REDUCTION_END; op++) {
            if (kernel_find(&kernels_portable, dtype, op) == NULL)
                continue;
            check_every_mode(&kernels_portable, dtype, op);
            check_every_mode(kernels_best(), dtype, op);
        }
    }
}

static void so_does_a_callers_own(void)
{
    check_every_mode(&kernels_portable, MUSTER_CUSTOM, FIRST_OWN_REDUCTION);
}

UNIT_MAIN(CASE(built_in_reductions_ignore_the_mode_and_keep_it), CASE(so_does_a_callers_own))
