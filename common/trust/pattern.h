/* The patterns of a policy's rules. `*` stands for any text within one part of a name, and as a
 * whole pattern for any name. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

#include "common/base/error.h"

/* Parts end at dots, and case does not count. */
bool pattern_matches_dns(const char *pattern, const char *name);

/* Parts end at slashes, but a last part that is just `*` stands for all that follows. */
bool pattern_matches_uri(const char *pattern, const char *uri);

/* A subject's pattern lists all of its attributes in any order: "CN=*, O=Example", or
 * "/O=Example/CN=*". A backslash makes the next separator part of the value. */
muster_status pattern_check_subject(const char *pattern, muster_error *error);
bool pattern_matches_subject(const char *pattern, const X509_NAME *subject);
