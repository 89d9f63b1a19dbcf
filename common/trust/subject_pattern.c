#include "common/trust/subject_pattern.h"

#include <openssl/err.h>
#include <string.h>
#include <utf8proc.h>

#include "common/base/text.h"
#include "common/trust/pattern.h"

/* Returns the NID of a common attribute type, or NID_undef. Unlike OpenSSL's own look-up, this
 * ignores case and knows the aliases that other tools use. */
static int find_known_type(const char *name)
{
    static const struct {
        int nid;
        const char *alias;
    } types[] = {{NID_commonName},
                 {NID_organizationName},
                 {NID_organizationalUnitName},
                 {NID_countryName},
                 {NID_localityName},
                 {NID_stateOrProvinceName, "S"},
                 {NID_streetAddress},
                 {NID_postalCode},
                 {NID_domainComponent},
                 {NID_userId},
                 {NID_serialNumber},
                 {NID_surname},
                 {NID_givenName, "G"},
                 {NID_initials, "I"},
                 {NID_title, "T"},
                 {NID_pseudonym},
                 {NID_description},
                 {NID_businessCategory},
                 {NID_organizationIdentifier},
                 {NID_dnQualifier, "DNQ"},
                 {NID_generationQualifier, "generation"},
                 {NID_pkcs9_emailAddress, "E"},
                 {NID_pkcs9_emailAddress, "email"}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcasecmp(name, OBJ_nid2sn(types[i].nid)) == 0 ||
            strcasecmp(name, OBJ_nid2ln(types[i].nid)) == 0 ||
            (types[i].alias != NULL && strcasecmp(name, types[i].alias) == 0))
            return types[i].nid;
    }
    return NID_undef;
}

struct type_name {
    char text[128];
};

/* Returns the attribute type that is named before the next equals sign, or NULL. */
static ASN1_OBJECT *read_type(const char *text, struct type_name *name)
{
    const size_t size = strcspn(text, "=");
    text_copy(name->text, MIN(size + 1, sizeof name->text), text);
    text_trim(name->text, sizeof name->text, name->text);
    if (text[size] != '=')
        return NULL;
    const int nid = find_known_type(name->text);
    const char *bare = pattern_skip_label(name->text, "OID.");
    ASN1_OBJECT *type = nid != NID_undef ? OBJ_nid2obj(nid) : OBJ_txt2obj(bare, 0);
    ERR_clear_error();
    return type;
}

static bool starts_attribute(const char *text)
{
    struct type_name name;
    ASN1_OBJECT *type = read_type(text, &name);
    const bool is_type = type != NULL;
    ASN1_OBJECT_free(type);
    return is_type;
}

struct reader {
    const char *at;
    char separator; /* A comma, or a slash if the text starts with one. */
    char value[LIMIT_SUBJECT_PATTERN_BYTES + 1];
    size_t size;
};

/* Returns -1 unless that many hexadecimal digits follow. */
static int64_t read_hex(const char *text, size_t digits)
{
    int64_t number = 0;
    for (size_t i = 0; number >= 0 && i < digits; i++) {
        const int digit = OPENSSL_hexchar2int((uint8_t)text[i]);
        number = digit >= 0 ? number * 16 + digit : -1;
    }
    return number;
}

/* Reads what follows a backslash. No escape is shorter than the bytes that it stands for. */
static muster_status take_escape(struct reader *reader, muster_error *error)
{
    const char first = *reader->at;
    /* A pattern that ended in an escaped space has lost the space to trimming, which leaves a lone
     * backslash. */
    if (first == '\0')
        return MUSTER_OK;
    const bool is_character = first == 'U' || first == 'u' || first == 'W';
    const size_t digits = first == 'W' ? 8 : is_character ? 4 : 2;
    const bool has_letter = is_character || first == 'x';
    const int64_t number = read_hex(reader->at + has_letter, digits);
    char *to = reader->value + reader->size;
    if (number < 0 && strchr(" !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", first) != NULL) {
        reader->value[reader->size++] = *reader->at++;
        return MUSTER_OK;
    }
    if (number < 0 || (is_character ? number > INT32_MAX || !utf8proc_codepoint_valid((int)number)
                                    : number == (uint8_t)*PATTERN_ANY))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"\\%.9s\" is no escape, as \\, and \\C3\\A9 are", reader->at);
    *to = (char)number;
    reader->size += is_character ? (size_t)utf8proc_encode_char((int)number, (uint8_t *)to) : 1;
    reader->at += has_letter + digits;
    return MUSTER_OK;
}

/* A plus joins attributes, and RFC 1779 allows a semicolon for a comma. But a value may hold
 * either, as "a+b@example.org" does, so they separate only if an attribute follows. */
static bool is_at_separator(const struct reader *reader)
{
    const char next = *reader->at;
    return next == '\0' || next == reader->separator ||
           ((next == '+' || next == ';') && starts_attribute(reader->at + 1));
}

static muster_status take_value(struct reader *reader, muster_error *error)
{
    const char other_separator = reader->separator == ',' ? '/' : ',';
    /* In the form with slashes, quotes are part of the value. */
    const bool is_quoted = *reader->at == '"' && reader->separator == ',';
    reader->at += is_quoted;
    reader->size = 0;
    while (is_quoted ? *reader->at != '"' && *reader->at != '\0' : !is_at_separator(reader)) {
        const char next = *reader->at++;
        if (next == other_separator && !is_quoted && starts_attribute(reader->at))
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "write '%c' before \"%.40s\" if that is another attribute, or '\\%c' "
                             "if it is part of the value",
                             reader->separator, reader->at, other_separator);
        if (next != '\\')
            reader->value[reader->size++] = (char)(next == '*' ? *PATTERN_ANY : next);
        else if (take_escape(reader, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
    }
    const bool is_closed = is_quoted && *reader->at == '"';
    if (is_closed)
        reader->at += 1 + strspn(reader->at + 1, " ");
    if (is_quoted && (!is_closed || !is_at_separator(reader)))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "quotes must enclose a whole value");
    return MUSTER_OK;
}

/* Decodes a value such as "#0C03626F62", which is DER in hexadecimal, as OpenSSL prints a value of
 * an unknown type. Returns NULL for any other text. */
static ASN1_STRING *decode_der(const struct reader *reader)
{
    uint8_t der[sizeof reader->value / 2];
    size_t size = 0;
    for (int64_t byte;
         2 * size + 2 < reader->size && (byte = read_hex(reader->value + 1 + 2 * size, 2)) >= 0;)
        der[size++] = (uint8_t)byte;
    const uint8_t *at = der;
    ASN1_STRING *value = d2i_ASN1_PRINTABLE(NULL, &at, (long)size);
    ERR_clear_error();
    if (at == der + size)
        return value;
    ASN1_STRING_free(value);
    return NULL;
}

static muster_status take_attribute(struct reader *reader, struct subject *to, muster_error *error)
{
    struct type_name name;
    const size_t size = strcspn(reader->at, (const char[]){'=', reader->separator, '\0'});
    if (reader->at[size] != '=')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"%.*s\" is no attribute; a subject looks like \"CN=*, O=Example\", and "
                         "a '%c' within a value needs a backslash",
                         (int)MIN(size, 60), reader->at, reader->separator);
    ASN1_OBJECT *type = read_type(reader->at, &name);
    if (type == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"%.60s\" is no type of attribute, as CN, O and OU are", name.text);
    reader->at += size + 1;
    reader->at += strspn(reader->at, " ");
    const bool may_be_der = *reader->at == '#' && reader->separator == ',';
    if (take_value(reader, error) != MUSTER_OK) {
        ASN1_OBJECT_free(type);
        return MUSTER_INVALID_ARGUMENT;
    }
    reader->at += *reader->at != '\0';
    ASN1_STRING *decoded = may_be_der ? decode_der(reader) : NULL;
    const muster_status status = decoded != NULL
                                     ? subject_add_string(to, type, decoded, error)
                                     : subject_add(to, type, reader->value, reader->size, error);
    ASN1_STRING_free(decoded);
    if (status == MUSTER_OK && to->attributes[to->count - 1].value[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%.60s has no value; * stands for any",
                         name.text);
    return status;
}

muster_status subject_parse_pattern(const char *text, struct subject *out, muster_error *error)
{
    static const char *const labels[] = {"subject=", "subject:", "subject "};
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        text = pattern_skip_label(text, labels[i]);
    struct reader reader = {text + (*text == '/'), *text == '/' ? '/' : ','};
    muster_status status;
    out->count = 0;
    do {
        status = take_attribute(&reader, out, error);
    } while (status == MUSTER_OK && *reader.at != '\0');
    return status;
}
