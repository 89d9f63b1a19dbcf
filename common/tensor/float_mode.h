/* Arithmetic in IEEE 754's default mode, whatever mode the calling thread is in.
 *
 * A program may flush subnormal numbers to zero, as -ffast-math and torch.set_flush_denormal do,
 * round another way, or trap exceptions, and a new thread inherits the mode of the one that starts
 * it. Results that must be the same everywhere are computed between these two calls:
 *
 *     const struct float_mode callers = float_mode_set_default();
 *     kernel(out, a, b, count);
 *     float_mode_restore(&callers);
 *
 * A compiler does not know that arithmetic depends on the mode, and may move it across the calls
 * unless it reads its operands from memory and writes its results there, or is in a function that
 * is not inlined.
 *
 * In the default mode the pair only reads the control registers, and the arithmetic raises the
 * thread's exception flags as any other does. In another mode it leaves the flags as they were. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)

enum {
    MXCSR_DEFAULT = 0x1F80,
    MXCSR_FLAGS = 0x3F,
    X87_CONTROL_DEFAULT = 0x037F
};

/* The x87 unit, which computes in long double, has a mode of its own. */
struct float_mode {
    bool is_sse_changed;
    bool is_x87_changed;
    uint32_t mxcsr;
    struct {
        uint32_t words[7];
    } x87;
};

static inline struct float_mode float_mode_set_default(void)
{
    struct float_mode before;
    uint16_t x87_control;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(before.mxcsr), "=m"(x87_control) : : "memory");
    before.is_sse_changed = (before.mxcsr & ~(uint32_t)MXCSR_FLAGS) != MXCSR_DEFAULT;
    before.is_x87_changed = x87_control != X87_CONTROL_DEFAULT;
    if (before.is_sse_changed)
        __asm__ volatile("ldmxcsr %0" : : "m"((const uint32_t){MXCSR_DEFAULT}) : "memory");
    /* The flags are saved too: one that we raised would trap once the caller's masks are back. */
    if (before.is_x87_changed)
        __asm__ volatile("fnstenv %0; fninit" : "=m"(before.x87) : : "memory");
    return before;
}

static inline void float_mode_restore(const struct float_mode *before)
{
    if (before->is_sse_changed)
        __asm__ volatile("ldmxcsr %0" : : "m"(before->mxcsr) : "memory");
    if (before->is_x87_changed)
        __asm__ volatile("fldenv %0" : : "m"(before->x87) : "memory");
}

#elif defined(__aarch64__)

/* The default mode is a control register of 0. The C library's own default would leave the bits
 * for the other half-precision format and for flushing it. */
struct float_mode {
    uint64_t fpcr;
    uint64_t fpsr;
};

static inline struct float_mode float_mode_set_default(void)
{
    struct float_mode before = {0};
    __asm__ volatile("mrs %0, fpcr" : "=r"(before.fpcr) : : "memory");
    if (before.fpcr != 0)
        __asm__ volatile("mrs %0, fpsr; msr fpcr, xzr" : "=r"(before.fpsr) : : "memory");
    return before;
}

static inline void float_mode_restore(const struct float_mode *before)
{
    if (before->fpcr != 0)
        __asm__ volatile("msr fpsr, %0; msr fpcr, %1"
                         :
                         : "r"(before->fpsr), "r"(before->fpcr)
                         : "memory");
}

#else

#include <fenv.h>

struct float_mode {
    fenv_t environment;
};

static inline struct float_mode float_mode_set_default(void)
{
    struct float_mode before;
    fegetenv(&before.environment);
    fesetenv(FE_DFL_ENV);
    return before;
}

static inline void float_mode_restore(const struct float_mode *before)
{
    fesetenv(&before->environment);
}

#endif
