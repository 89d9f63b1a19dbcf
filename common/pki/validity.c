#include "common/pki/validity.h"

#include <inttypes.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "common/base/text.h"

enum {
    DAY_S = 24 * 3600,
    WARNING_S = 30 * DAY_S
};

static int64_t seconds_of(const ASN1_TIME *time)
{
    struct tm parts = {0};
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

struct validity validity_of(const X509 *certificate)
{
    const int64_t start_s = seconds_of(X509_get0_notBefore(certificate));
    const int64_t end_s = seconds_of(X509_get0_notAfter(certificate));
    return (struct validity){.start_s = start_s,
                             .warning_s = end_s - MIN((end_s - start_s) / 5, WARNING_S),
                             .end_s = end_s};
}

static void add_issuer(struct validity *all, const X509 *issuer)
{
    const struct validity one = validity_of(issuer);
    *all =
        (struct validity){.start_s = MAX(all->start_s, one.start_s),
                          .warning_s = MIN(all->warning_s, one.warning_s),
                          .end_s = MIN(all->end_s, one.end_s),
                          .has_issuers_start = all->has_issuers_start || one.start_s > all->start_s,
                          .has_issuers_end = all->has_issuers_end || one.end_s < all->end_s};
}

struct validity validity_of_chain(STACK_OF(X509) * chain)
{
    if (sk_X509_num(chain) <= 0)
        return (struct validity){.start_s = 0, .warning_s = INT64_MAX, .end_s = INT64_MAX};
    struct validity all = validity_of(sk_X509_value(chain, 0));
    for (int i = 1; i < sk_X509_num(chain); i++)
        add_issuer(&all, sk_X509_value(chain, i));
    return all;
}

/* Returns the candidate that issued the certificate, or NULL. A reissued authority may be listed
 * beside its predecessor. As in a TLS handshake, one that is valid now wins. */
static X509 *find_issuer(X509 *certificate, STACK_OF(X509) * candidates)
{
    X509 *found = NULL;
    int64_t best_s = INT64_MIN;
    for (int i = 0; i < sk_X509_num(candidates); i++) {
        X509 *candidate = sk_X509_value(candidates, i);
        const struct validity validity = validity_of(candidate);
        const int64_t merit_s = validity_is_current(&validity) ? validity.end_s : 0;
        if (merit_s > best_s && X509_check_issued(candidate, certificate) == X509_V_OK) {
            found = candidate;
            best_s = merit_s;
        }
    }
    return found;
}

struct validity validity_of_path(X509 *leaf, STACK_OF(X509) * others, STACK_OF(X509) * authorities)
{
    struct validity all = validity_of(leaf);
    X509 *link = leaf;
    for (int i = 0; i < sk_X509_num(others) && find_issuer(link, authorities) == NULL; i++) {
        link = find_issuer(link, others);
        if (link == NULL)
            break;
        add_issuer(&all, link);
    }
    return all;
}

struct validity_text validity_format_date(int64_t time_s)
{
    struct validity_text out = {"?"};
    struct tm parts;
    if (gmtime_r(&(time_t){time_s}, &parts) != NULL)
        strftime(out.text, sizeof out.text, "%Y-%m-%d %H:%M UTC", &parts);
    return out;
}

struct validity_text validity_describe(const struct validity *validity)
{
    struct validity_text out = {""};
    const int64_t left_s = validity->end_s - time(NULL);
    const struct validity_text end = validity_format_date(validity->end_s);
    if (left_s > 0 && !validity_is_current(validity) ? validity->has_issuers_start
                                                     : validity->has_issuers_end)
        TEXT_COPY(out.text, "has an issuer that ");
    if (left_s <= 0)
        text_append(out.text, sizeof out.text, "expired on %s", end.text);
    else if (!validity_is_current(validity))
        text_append(out.text, sizeof out.text, "is not valid until %s",
                    validity_format_date(validity->start_s).text);
    else if (left_s < 2 * DAY_S)
        text_append(out.text, sizeof out.text, "expires on %s, in %s", end.text,
                    text_duration(left_s * 1000).text);
    else
        text_append(out.text, sizeof out.text, "expires on %s, in %" PRId64 " days", end.text,
                    (left_s + DAY_S / 2) / DAY_S);
    return out;
}

bool validity_is_current(const struct validity *validity)
{
    const int64_t now_s = time(NULL);
    return validity->start_s <= now_s && now_s < validity->end_s;
}

bool validity_is_ending(const struct validity *validity)
{
    return time(NULL) >= validity->warning_s;
}
