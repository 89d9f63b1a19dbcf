/* Reads a subject as people and programs write it: RFC 4514, the quotes of RFC 1779, and OpenSSL's
 * own forms. OpenSSL prints these but has no function that reads them. */
#pragma once

#include "common/trust/subject.h"

/* Takes what `muster certs show` and `openssl x509` print: "CN=Jos\C3\A9,O=Example\, Inc",
 * "subject=O = "Example, Inc", CN = José" or "/O=Example, Inc/CN=Jos\xC3\xA9". */
muster_status subject_parse_pattern(const char *text, struct subject *out, muster_error *error);
