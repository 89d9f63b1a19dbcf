/* When certificates are valid, and when to warn that they will soon expire. Times are seconds since
 * 1970. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

#include "common/base/error.h"

struct validity {
    int64_t start_s;
    int64_t warning_s; /* Thirty days before the end, or a fifth of its life if that is less. */
    int64_t end_s;
    bool has_issuers_start; /* An issuer starts later than the certificate, and so sets start_s. */
    bool has_issuers_end;   /* An issuer ends earlier than the certificate, and so sets end_s. */
};

struct validity validity_of(const X509 *certificate);

/* The time in which all of a chain is valid. */
struct validity validity_of_chain(STACK_OF(X509) * chain);

/* Like validity_of_chain, for a leaf and those of `others` that lead from it towards one of
 * `authorities`. The rest are ignored, since bundles also carry certificates that nobody needs.
 * Either list may be NULL. */
struct validity validity_of_path(X509 *leaf, STACK_OF(X509) * others, STACK_OF(X509) * authorities);

struct validity_text {
    char text[96];
};

/* "2031-05-04 10:00 UTC". */
struct validity_text validity_format_date(int64_t time_s);

/* Returns "expired on DATE", "is not valid until DATE", or "expires on DATE, in 12 days". If an
 * issuer is the reason, "has an issuer that" comes first. */
struct validity_text validity_describe(const struct validity *validity);

bool validity_is_current(const struct validity *validity);
bool validity_is_ending(const struct validity *validity);
