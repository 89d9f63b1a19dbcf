#include "common/net/identity.h"

#include <openssl/x509v3.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"

static const char scheme[] = "muster://";
static const char job_query[] = "?job=";

const char *const identity_kind_names[] = {"scheduler", "server", "admin", "node", "client", NULL};

static bool decode_name(char *to, const char *from, size_t size)
{
    return size > 0 && text_percent_decode(to, LIMIT_NAME_BYTES + 1, from, size) &&
           text_check_name("", to, LIMIT_NAME_BYTES, NULL) == MUSTER_OK;
}

static bool parse_uri(const ASN1_IA5STRING *uri, struct identity *out)
{
    struct identity_text copy = {""};
    const size_t size = (size_t)ASN1_STRING_length(uri);
    if (size >= sizeof copy.text || memchr(ASN1_STRING_get0_data(uri), '\0', size) != NULL)
        return false;
    memcpy(copy.text, ASN1_STRING_get0_data(uri), size);

    char *kind_text = copy.text + strlen(scheme);
    char *name = strchr(kind_text, '/');
    if (name == NULL)
        return false;
    *name++ = '\0';
    int kind;
    const size_t name_size = strcspn(name, "?");
    if (parse_choice(kind_text, identity_kind_names, &kind, NULL) != MUSTER_OK ||
        !decode_name(out->name, name, name_size))
        return false;
    out->kind = (enum identity_kind)kind;

    /* A confinement that we do not understand must not be read as none. */
    const char *query = name + name_size;
    if (*query == '\0')
        return true;
    if (strncmp(query, job_query, strlen(job_query)) != 0 || strchr(query, '&') != NULL)
        return false;
    query += strlen(job_query);
    return decode_name(out->job, query, strlen(query));
}

struct identity identity_of_certificate(X509 *certificate)
{
    struct identity identity = {0};
    int found = 0;
    bool is_valid = false;
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_URI)
            continue;
        const ASN1_IA5STRING *uri = name->d.uniformResourceIdentifier;
        if ((size_t)ASN1_STRING_length(uri) >= strlen(scheme) &&
            memcmp(ASN1_STRING_get0_data(uri), scheme, strlen(scheme)) == 0) {
            found++;
            is_valid = parse_uri(uri, &identity);
        }
    }
    GENERAL_NAMES_free(names);

    if (found != 1 || !is_valid) {
        identity = (struct identity){.kind = IDENTITY_STRANGER};
        X509_NAME_oneline(X509_get_subject_name(certificate), identity.name, sizeof identity.name);
    }
    return identity;
}

static bool is_unreserved(uint8_t byte)
{
    const uint8_t lower = byte | 0x20;
    return (lower >= 'a' && lower <= 'z') || (byte >= '0' && byte <= '9') ||
           strchr("-._~", byte) != NULL;
}

struct identity_text identity_format(const struct identity *identity)
{
    struct identity_text out = {""};
    char encoded[3 * LIMIT_NAME_BYTES + 4];
    if (identity->kind == IDENTITY_UNCHECKED) {
        TEXT_COPY(out.text, "a caller without a certificate");
    } else if (identity->kind == IDENTITY_STRANGER) {
        text_append(out.text, sizeof out.text, "\"%s\" (which has no muster:// name)",
                    identity->name);
    } else {
        text_percent_encode(encoded, sizeof encoded, identity->name, is_unreserved);
        text_append(out.text, sizeof out.text, "%s%s/%s", scheme,
                    identity_kind_names[identity->kind], encoded);
        text_percent_encode(encoded, sizeof encoded, identity->job, is_unreserved);
        if (encoded[0] != '\0')
            text_append(out.text, sizeof out.text, "%s%s", job_query, encoded);
    }
    return out;
}

bool identity_equals(const struct identity *a, const struct identity *b)
{
    return a->kind == b->kind && strcmp(a->name, b->name) == 0 && strcmp(a->job, b->job) == 0;
}
