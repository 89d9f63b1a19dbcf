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

/* Parses a host pattern into its canonical form. The caller frees *out. */
muster_status host_pattern_parse(const char *text, char **out, muster_error *error);

/* Parses a URI pattern into its canonical form. The caller frees *out. */
muster_status uri_pattern_parse(const char *text, char **out, muster_error *error);

/* Returns the canonical form of a host name, which the caller frees, or NULL if memory ran out. */
char *host_name_canonical(const GENERAL_NAME *name);

/* Returns the canonical form of a URI, which the caller frees, or NULL if memory ran out. */
char *uri_canonical(const ASN1_STRING *uri);

/* A host's parts end at dots. An IP address matches only a pattern that is that address. */
bool host_pattern_matches(const char *pattern, const char *name, bool is_address);

/* A URI's parts end at slashes, but a last part that is just `*` stands for all that follows. A
 * pattern without a job matches a muster:// name whatever job that is confined to. */
bool uri_pattern_matches(const char *pattern, const char *uri);

/* Whether the first pattern matches every name that the second does. */
bool host_pattern_covers(const char *wide, const char *narrow);

/* Whether the first pattern matches every URI that the second does. */
bool uri_pattern_covers(const char *wide, const char *narrow);

/* Whether a canonical URI or pattern has the scheme muster://. */
bool uri_is_ours(const char *uri);
