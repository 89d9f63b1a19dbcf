/* A policy's patterns for hosts. DNS names are compared in lower case and without a final dot, and
 * IP addresses as inet_ntop prints them. */
#pragma once

#include <openssl/x509v3.h>
#include <stdbool.h>

#include "common/base/error.h"

/* Parses a host pattern into its canonical form. The caller frees *out. */
muster_status host_pattern_parse(const char *text, char **out, muster_error *error);

/* Returns the canonical form of a host name, which the caller frees, or NULL if memory ran out. */
char *host_name_canonical(const GENERAL_NAME *name);

/* Whether a canonical name matches the pattern. A star matches within one label, between dots. An
 * IP address matches only a pattern that is that address. */
bool host_pattern_matches(const char *pattern, const char *name, bool is_address);

/* Whether the first pattern matches every name that the second does. */
bool host_pattern_covers(const char *wide, const char *narrow);
