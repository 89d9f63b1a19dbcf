/* The patterns of a policy's rules. A pattern and a name are each brought into one canonical form
 * and then compared, so that no way of spelling either decides who is let in. A pattern that could
 * match no name is refused. `*` stands for any text within one part of a name, and as a whole
 * pattern for any name. */
#pragma once

#include <openssl/x509v3.h>
#include <stdbool.h>

#include "common/base/error.h"

/* What a pattern's `*` becomes. No canonical name has this byte, so a name's own star is text. */
#define PATTERN_ANY "\xFF"

/* Matches part by part, where parts end at `separator` and PATTERN_ANY stays within one part. With
 * "" as the separator, the whole text is one part. */
bool pattern_matches_parts(const char *pattern, const char *name, const char *separator);

/* Skips a label such as "DNS:", in any case, and the spaces after it. */
const char *pattern_skip_label(const char *text, const char *label);
