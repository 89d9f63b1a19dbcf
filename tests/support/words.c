#include "tests/support/words.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void words_split(struct words *words, const char *line)
{
    const int capacity = sizeof words->items / sizeof words->items[0];
    char *rest;
    snprintf(words->text, sizeof words->text, "%s", line);
    words->count = 0;
    for (char *word = strtok_r(words->text, " \n", &rest); word != NULL && words->count < capacity;
         word = strtok_r(NULL, " \n", &rest))
        words->items[words->count++] = word;
}

const char *words_at(const struct words *words, int index)
{
    return index < words->count ? words->items[index] : "";
}

const char *words_text(const struct words *words, const char *name, const char *otherwise)
{
    const size_t length = strlen(name);
    for (int i = 0; i < words->count; i++) {
        if (strncmp(words->items[i], name, length) == 0 && words->items[i][length] == '=')
            return words->items[i] + length + 1;
    }
    return otherwise;
}

int64_t words_number(const struct words *words, const char *name, int64_t otherwise)
{
    const char *text = words_text(words, name, NULL);
    return text != NULL ? strtoll(text, NULL, 10) : otherwise;
}

int32_t words_choice(const struct words *words, const char *name, const char *const *choices,
                     int32_t otherwise)
{
    const char *text = words_text(words, name, NULL);
    int32_t index = 0;
    while (text != NULL && choices[index] != NULL && strcmp(choices[index], text) != 0)
        index++;
    return text != NULL ? index + 1 : otherwise;
}
