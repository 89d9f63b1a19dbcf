/* Each target is a libFuzzer program. Its seeds are the lines of seeds/NAME.txt, with printf's
 * escapes. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "tests/support/unit.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Returns a NUL-terminated copy of the input, which the caller frees. */
static inline char *fuzz_text(const uint8_t *data, size_t size)
{
    char *text = calloc(1, size + 1);
    REQUIRE(text != NULL);
    return memcpy(text, data, size);
}

/* Checks that an error's message is safe to print on a terminal, whatever input it quotes. */
static inline void fuzz_check_error(const muster_error *error)
{
    REQUIRE(error->message[0] != '\0');
    for (const char *at = error->message; *at != '\0'; at++)
        REQUIRE((uint8_t)*at >= ' ' && *at != 0x7F);
}
