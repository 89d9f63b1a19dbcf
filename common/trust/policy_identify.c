#include "common/trust/policy_identify.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/pki/certificate.h"
#include "common/trust/host_pattern.h"
#include "common/trust/pattern.h"
#include "common/trust/rule.h"
#include "common/trust/uri_pattern.h"

/* A certificate's names in their canonical forms, which are made once for all rules. */
struct names {
    const X509 *certificate;
    GENERAL_NAMES *alternatives;
    /* One for each of the certificate's names; NULL for a type that no rule matches. */
    char **canonical;
    int count;
    struct subject subject;
};

static bool names_init(struct names *names, const X509 *certificate)
{
    *names = (struct names){.certificate = certificate,
                            .alternatives =
                                X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL)};
    const int count = MAX(sk_GENERAL_NAME_num(names->alternatives), 0);
    names->canonical = calloc((size_t)count + 1, sizeof *names->canonical);
    if (names->canonical == NULL)
        return false;
    while (names->count < count) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names->alternatives, names->count);
        char **canonical = &names->canonical[names->count++];
        if (name->type != GEN_URI && name->type != GEN_DNS && name->type != GEN_IPADD)
            continue;
        *canonical = name->type == GEN_URI ? uri_canonical(name->d.uniformResourceIdentifier)
                                           : host_name_canonical(name);
        if (*canonical == NULL)
            return false;
    }
    return subject_read(X509_get_subject_name(certificate), &names->subject);
}

static void names_fini(struct names *names)
{
    for (int i = 0; i < names->count; i++)
        free(names->canonical[i]);
    free(names->canonical);
    GENERAL_NAMES_free(names->alternatives);
    subject_fini(&names->subject);
}

static bool matches_name(const struct rule *rule, int type, const char *canonical)
{
    if (canonical == NULL || (type == GEN_URI) != (rule->matched == FIELD_URI))
        return false;
    return type == GEN_URI ? uri_pattern_matches(rule->pattern, canonical)
                           : host_pattern_matches(rule->pattern, canonical, type == GEN_IPADD);
}

/* Finds the next name after `previous`, in strcmp's order, that the rule matches. A name that
 * cannot be printed whole cannot become an identity, so it matches only rules of kind "none". */
static bool match_next(const struct rule *rule, const struct names *names, const char *previous,
                       struct certificate_name *out)
{
    struct certificate_name name;
    out->text[0] = '\0';
    for (int i = 0; i < names->count; i++) {
        const GENERAL_NAME *general = sk_GENERAL_NAME_value(names->alternatives, i);
        if (!matches_name(rule, general->type, names->canonical[i]))
            continue;
        if (!certificate_format_name(general, &name)) {
            if (rule->kind != IDENTITY_STRANGER)
                continue;
            TEXT_COPY(name.text, "an unprintable name");
        }
        if (strcmp(name.text, previous) > 0 &&
            (out->text[0] == '\0' || strcmp(name.text, out->text) < 0))
            *out = name;
    }
    return out->text[0] != '\0';
}

struct matches {
    char text[LIMIT_MATCHED_NAMES * sizeof(struct certificate_name)];
    size_t count;
};

/* Joins all the names that match, so that hosts that share one of their names stay distinct, and a
 * renewal that lists them in another order changes nothing. The count stops at one past the
 * limit. */
static bool match(const struct rule *rule, const struct names *names, struct matches *out)
{
    struct certificate_name name;
    out->text[0] = '\0';
    out->count = 0;
    if (rule->matched == FIELD_SUBJECT) {
        if (rule->pattern == NULL && !subject_matches(&rule->subject, &names->subject))
            return false;
        const bool is_whole =
            certificate_format_subject(X509_get_subject_name(names->certificate), &name);
        TEXT_COPY(out->text, name.text);
        return is_whole || rule->kind == IDENTITY_STRANGER;
    }
    for (struct certificate_name previous = {""};
         out->count <= LIMIT_MATCHED_NAMES && match_next(rule, names, previous.text, &name);
         previous = name)
        text_append(out->text, sizeof out->text, "%s%s", out->count++ > 0 ? "," : "", name.text);
    return out->count > 0;
}

/* Names the identity after what matched. The prefix keeps the name distinct from every name that
 * `muster certs` gives. A name that is too long ends in a digest, since two names that were cut to
 * the same text would be one identity. */
static bool name_after(enum rule_field field, const char *matched, struct identity *identity)
{
    enum {
        DIGEST_DIGITS = 32
    };
    char *name = identity->name;
    name[0] = '\0';
    if (text_append(name, sizeof identity->name, "%s:%s", rule_field_names[field], matched))
        return true;
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!EVP_Digest(matched, strlen(matched), digest, NULL, EVP_sha256(), NULL))
        return false;
    name[LIMIT_NAME_BYTES - DIGEST_DIGITS - 1] = '~';
    text_hex(name + LIMIT_NAME_BYTES - DIGEST_DIGITS, digest, DIGEST_DIGITS / 2);
    return true;
}

struct identity policy_identify(const struct policy *policy, X509 *certificate)
{
    struct identity identity = identity_of_certificate(certificate);
    if (policy == NULL || policy->count == 0)
        return identity;

    struct names names;
    if (!names_init(&names, certificate)) {
        names_fini(&names);
        return (struct identity){.kind = IDENTITY_STRANGER,
                                 .name = "a caller whose names could not be read"};
    }
    const struct rule *rule = policy->rules;
    const bool is_stated = identity_is_stated(certificate);
    struct matches matched;
    while (rule < policy->rules + policy->count &&
           ((is_stated && rule->kind != IDENTITY_STRANGER) || !match(rule, &names, &matched)))
        rule++;
    names_fini(&names);
    if (rule == policy->rules + policy->count)
        return identity;

    if (rule->kind == IDENTITY_STRANGER) {
        identity.kind = IDENTITY_STRANGER;
        identity.job[0] = identity.name[0] = '\0';
        text_append(identity.name, sizeof identity.name, "\"%.90s\", which rule %td shuts out",
                    matched.text, rule - policy->rules + 1);
    } else if (matched.count > LIMIT_MATCHED_NAMES) {
        identity.name[0] = '\0';
        text_append(identity.name, sizeof identity.name,
                    "\"%.50s\", of whose names rule %td matches over the limit of %d", matched.text,
                    rule - policy->rules + 1, LIMIT_MATCHED_NAMES);
    } else if (name_after(rule->matched, matched.text, &identity)) {
        identity.kind = rule->kind;
        TEXT_COPY(identity.job, rule->job);
    }
    return identity;
}
