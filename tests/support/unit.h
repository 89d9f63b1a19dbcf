/* A thin layer over CUnit: each test program lists its cases, and a failed check prints what it
 * found. */
#pragma once

#include <CUnit/CUnit.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

struct unit_case {
    const char *name;
    void (*run)(void);
};

#define CASE(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

#define UNIT_MAIN(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        static const struct unit_case cases[] = {__VA_ARGS__};                                     \
        return unit_run(__FILE__, cases, COUNT_OF(cases));                                         \
    }

int unit_run(const char *suite, const struct unit_case *cases, size_t count);

void unit_check_number(int64_t found, int64_t expected, const char *file, unsigned line);
void unit_check_text(const char *found, const char *expected, bool is_whole, const char *file,
                     unsigned line);
void unit_check_status(muster_status found, muster_status expected, const muster_error *error,
                       const char *part, const char *file, unsigned line);
_Noreturn void unit_give_up(const char *condition, const char *file, unsigned line);

#define CHECK(condition) CU_ASSERT(condition)
#define CHECK_NUMBER(found, expected)                                                              \
    unit_check_number((int64_t)(found), (int64_t)(expected), __FILE__, __LINE__)
#define CHECK_TEXT(found, expected) unit_check_text(found, expected, true, __FILE__, __LINE__)
#define CHECK_CONTAINS(found, part) unit_check_text(found, part, false, __FILE__, __LINE__)

/* Checks that the call fails with that status, and that `error`'s message contains `part`. */
#define CHECK_FAILS(call, status, error, part)                                                     \
    unit_check_status(call, status, error, part, __FILE__, __LINE__)

/* Checks a condition that the rest of the case cannot run without. */
#define REQUIRE(condition) ((condition) ? (void)0 : unit_give_up(#condition, __FILE__, __LINE__))

/* Returns a repeatable random number below `bound`. */
uint32_t unit_random(uint64_t *seed, uint32_t bound);
