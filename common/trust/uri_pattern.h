/* URIs are compared as RFC 3986 normalises them: the scheme and the host in lower case, without a
 * default port, and with escapes decoded unless that would change where a part ends. What is then
 * UTF-8 is in Unicode's composed form. */
#pragma once

#include <openssl/x509v3.h>
#include <stdbool.h>

#include "common/base/error.h"

/* Parses a URI pattern into its canonical form. The caller frees *out. */
muster_status uri_pattern_parse(const char *text, char **out, muster_error *error);

/* Returns the canonical form of a URI, which the caller frees, or NULL if memory ran out. */
char *uri_canonical(const ASN1_STRING *uri);

/* A URI's parts end at slashes, but a last part that is just `*` stands for all that follows. A
 * pattern without a job matches a muster:// name whatever job that is confined to. */
bool uri_pattern_matches(const char *pattern, const char *uri);

/* Whether the first pattern matches every URI that the second does. */
bool uri_pattern_covers(const char *wide, const char *narrow);

/* Whether a canonical URI or pattern has the scheme muster://. */
bool uri_is_ours(const char *uri);
