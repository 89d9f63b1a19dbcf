/* A line of a test script: a verb, bare words, and name=value pairs. */
#pragma once

#include <stdint.h>

struct words {
    char text[512];
    char *items[24];
    int count;
};

void words_split(struct words *words, const char *line);

/* Returns the word at `index`, or "" past the last word. */
const char *words_at(const struct words *words, int index);

const char *words_text(const struct words *words, const char *name, const char *otherwise);
int64_t words_number(const struct words *words, const char *name, int64_t otherwise);

/* Returns the value's position among `choices`, counted from 1, or `otherwise` if it is not
 * given. */
int32_t words_choice(const struct words *words, const char *name, const char *const *choices,
                     int32_t otherwise);
