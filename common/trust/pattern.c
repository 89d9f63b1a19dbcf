#include "common/trust/pattern.h"

#include <string.h>

struct piece {
    const char *at;
    size_t size;
};

/* Only the latest star is ever tried again, so the time is at most the product of the sizes. */
static bool matches_piece(struct piece pattern, struct piece text)
{
    size_t used = 0;
    size_t after_star = 0;
    size_t starred = 0;
    for (size_t at = 0; at < text.size;) {
        if (used < pattern.size && pattern.at[used] == *PATTERN_ANY) {
            after_star = ++used;
            starred = at;
        } else if (used < pattern.size && pattern.at[used] == text.at[at]) {
            used++;
            at++;
        } else if (after_star > 0) {
            used = after_star;
            at = ++starred;
        } else {
            return false;
        }
    }
    while (used < pattern.size && pattern.at[used] == *PATTERN_ANY)
        used++;
    return used == pattern.size;
}

bool pattern_matches_parts(const char *pattern, const char *name, const char *separator)
{
    if (strcmp(pattern, PATTERN_ANY) == 0)
        return true;
    for (;; pattern++, name++) {
        const struct piece wanted = {pattern, strcspn(pattern, separator)};
        const struct piece found = {name, strcspn(name, separator)};
        if (*separator == '/' && strcmp(pattern, PATTERN_ANY) == 0)
            return name[0] != '\0';
        if (!matches_piece(wanted, found))
            return false;
        pattern += wanted.size;
        name += found.size;
        if (*pattern == '\0' || *name == '\0')
            return *pattern == *name;
    }
}

const char *pattern_skip_label(const char *text, const char *label)
{
    if (strncasecmp(text, label, strlen(label)) != 0)
        return text;
    text += strlen(label);
    return text + strspn(text, " ");
}
