#include "common/pki/identity.h"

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

    /* A query that we do not understand must not be read as "no restriction to a job". */
    const char *query = name + name_size;
    if (*query == '\0')
        return true;
    if (strncmp(query, job_query, strlen(job_query)) != 0 || strchr(query, '&') != NULL)
        return false;
    query += strlen(job_query);
    return decode_name(out->job, query, strlen(query));
}

/* Returns the number of muster:// names, and reads the last into *out. A malformed name gives a
 * stranger. */
static int read_names(X509 *certificate, struct identity *out)
{
    int found = 0;
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_URI)
            continue;
        const ASN1_IA5STRING *uri = name->d.uniformResourceIdentifier;
        if ((size_t)ASN1_STRING_length(uri) >= strlen(scheme) &&
            strncasecmp((const char *)ASN1_STRING_get0_data(uri), scheme, strlen(scheme)) == 0) {
            found++;
            if (!parse_uri(uri, out))
                out->kind = IDENTITY_STRANGER;
        }
    }
    GENERAL_NAMES_free(names);
    return found;
}

/* Describes the holder by the name that a policy rule would most likely be written for. */
static void describe_stranger(X509 *certificate, const char *flaw, struct identity *out)
{
    struct certificate_name name;
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    int i = 0;
    while (i < sk_GENERAL_NAME_num(names) &&
           (sk_GENERAL_NAME_value(names, i)->type == GEN_IPADD ||
            !certificate_format_name(sk_GENERAL_NAME_value(names, i), &name)))
        i++;
    if (i >= sk_GENERAL_NAME_num(names))
        certificate_format_subject(X509_get_subject_name(certificate), &name);
    GENERAL_NAMES_free(names);
    *out = (struct identity){.kind = IDENTITY_STRANGER};
    text_append(out->name, sizeof out->name, "\"%.76s\", which has %s", name.text, flaw);
}

struct identity identity_of_certificate(X509 *certificate)
{
    struct identity identity = {0};
    const int found = read_names(certificate, &identity);
    if (found != 1 || identity.kind == IDENTITY_STRANGER)
        describe_stranger(certificate,
                          found == 0   ? "no muster:// name or policy rule"
                          : found == 1 ? "a malformed muster:// name"
                                       : "several muster:// names",
                          &identity);
    certificate_id(X509_get_issuer_name(certificate), X509_get0_serialNumber(certificate),
                   identity.certificate);
    return identity;
}

bool identity_is_stated(X509 *certificate)
{
    struct identity identity;
    return read_names(certificate, &identity) > 0;
}

/* Says which bytes need no escape in a URI. The punctuation keeps a policy's names readable. */
static bool is_plain(uint8_t byte)
{
    const uint8_t lower = byte | 0x20;
    return (lower >= 'a' && lower <= 'z') || (byte >= '0' && byte <= '9') ||
           strchr("-._~:/=,*", byte) != NULL;
}

struct identity_text identity_format(const struct identity *identity)
{
    struct identity_text out = {""};
    char encoded[3 * LIMIT_NAME_BYTES + 4];
    if (identity->kind == IDENTITY_UNCHECKED) {
        TEXT_COPY(out.text, "a caller without a certificate");
    } else if (identity->kind == IDENTITY_STRANGER) {
        TEXT_COPY(out.text, identity->name);
    } else {
        text_percent_encode(encoded, sizeof encoded, identity->name, is_plain);
        text_append(out.text, sizeof out.text, "%s%s/%s", scheme,
                    identity_kind_names[identity->kind], encoded);
        text_percent_encode(encoded, sizeof encoded, identity->job, is_plain);
        if (encoded[0] != '\0')
            text_append(out.text, sizeof out.text, "%s%s", job_query, encoded);
    }
    return out;
}

bool identity_equals(const struct identity *a, const struct identity *b)
{
    return a->kind == b->kind && strcmp(a->name, b->name) == 0 && strcmp(a->job, b->job) == 0;
}
