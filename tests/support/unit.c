#include "tests/support/unit.h"

#include <CUnit/Basic.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int unit_run(const char *suite_name, const struct unit_case *cases, size_t count)
{
    REQUIRE(CU_initialize_registry() == CUE_SUCCESS);
    CU_pSuite suite = CU_add_suite(suite_name, NULL, NULL);
    for (size_t i = 0; i < count; i++)
        REQUIRE(CU_add_test(suite, cases[i].name, cases[i].run) != NULL);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    CU_basic_run_tests();
    const bool has_passed =
        CU_get_number_of_failures() == 0 && CU_get_number_of_tests_run() == count;
    CU_cleanup_registry();
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

void unit_check_number(int64_t found, int64_t expected, const char *file, unsigned line)
{
    char said[96] = "";
    if (found != expected)
        snprintf(said, sizeof said, "found %" PRId64 ", expected %" PRId64, found, expected);
    CU_assertImplementation(found == expected, line, said, file, "", false);
}

void unit_check_text(const char *found, const char *expected, bool is_whole, const char *file,
                     unsigned line)
{
    char said[4096];
    snprintf(said, sizeof said, "found \"%s\", expected \"%s\"", found, expected);
    CU_assertImplementation(is_whole ? strcmp(found, expected) == 0
                                     : strstr(found, expected) != NULL,
                            line, said, file, "", false);
}

void unit_check_status(muster_status found, muster_status expected, const muster_error *error,
                       const char *part, const char *file, unsigned line)
{
    unit_check_text(error_status_name(found), error_status_name(expected), true, file, line);
    if (found != MUSTER_OK)
        unit_check_text(error->message, part, false, file, line);
}

void unit_give_up(const char *condition, const char *file, unsigned line)
{
    fprintf(stderr, "%s:%u: cannot go on without %s\n", file, line, condition);
    abort();
}

uint32_t unit_random(uint64_t *seed, uint32_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*seed >> 32) * bound >> 32);
}
