#include "common/trust/pattern.h"

#include <openssl/err.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"

enum {
    MOST_ATTRIBUTES = 32
};

struct piece {
    const char *at;
    size_t size;
};

static char lower(char letter)
{
    return (char)(letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter);
}

/* Only the latest star is ever tried again, so the time is at most the product of the sizes. */
static bool matches_piece(struct piece pattern, struct piece text, bool ignores_case)
{
    size_t used = 0;
    size_t after_star = 0;
    size_t starred = 0;
    for (size_t at = 0; at < text.size;) {
        if (used < pattern.size && pattern.at[used] == '*') {
            after_star = ++used;
            starred = at;
        } else if (used < pattern.size &&
                   (ignores_case ? lower(pattern.at[used]) == lower(text.at[at])
                                 : pattern.at[used] == text.at[at])) {
            used++;
            at++;
        } else if (after_star > 0) {
            used = after_star;
            at = ++starred;
        } else {
            return false;
        }
    }
    while (used < pattern.size && pattern.at[used] == '*')
        used++;
    return used == pattern.size;
}

static bool matches_parts(const char *pattern, const char *name, bool is_dns)
{
    const char *separator = is_dns ? "." : "/";
    if (strcmp(pattern, "*") == 0)
        return true;
    for (;; pattern++, name++) {
        const struct piece wanted = {pattern, strcspn(pattern, separator)};
        const struct piece found = {name, strcspn(name, separator)};
        if (!is_dns && strcmp(pattern, "*") == 0)
            return name[0] != '\0';
        if (!matches_piece(wanted, found, is_dns))
            return false;
        pattern += wanted.size;
        name += found.size;
        if (*pattern == '\0' || *name == '\0')
            return *pattern == *name;
    }
}

bool pattern_matches_dns(const char *pattern, const char *name)
{
    return matches_parts(pattern, name, true);
}

bool pattern_matches_uri(const char *pattern, const char *uri)
{
    return matches_parts(pattern, uri, false);
}

struct attribute {
    int nid;
    char value[LIMIT_PATTERN_BYTES + 1];
};

/* Reads the one at *rest, and moves past its separator. */
static muster_status take_attribute(const char **rest, char separator, struct attribute *out,
                                    muster_error *error)
{
    size_t size = 0;
    const char *at = *rest;
    for (; *at != '\0' && *at != separator && size < LIMIT_PATTERN_BYTES; at++) {
        at += at[0] == '\\' && at[1] != '\0';
        out->value[size++] = *at;
    }
    out->value[size] = '\0';
    *rest = at + (*at != '\0');

    char *equals = strchr(out->value, '=');
    if (equals == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"%.60s\" is no attribute; a subject looks like \"CN=*, O=Example\", "
                         "and a comma within a value needs a backslash",
                         out->value);
    char type[64];
    *equals = '\0';
    text_trim(type, sizeof type, out->value);
    text_trim(out->value, sizeof out->value, equals + 1);
    out->nid = OBJ_txt2nid(type);
    ERR_clear_error();
    if (out->nid == NID_undef)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"%s\" is no type of attribute, as CN, O and OU are", type);
    return MUSTER_OK;
}

static char take_separator(const char **pattern)
{
    if (**pattern != '/')
        return ',';
    return *(*pattern)++;
}

muster_status pattern_check_subject(const char *pattern, muster_error *error)
{
    if (strcmp(pattern, "*") == 0)
        return MUSTER_OK;
    const char separator = take_separator(&pattern);
    struct attribute attribute;
    muster_status status;
    do {
        status = take_attribute(&pattern, separator, &attribute, error);
    } while (status == MUSTER_OK && *pattern != '\0');
    return status;
}

static bool matches_entry(const struct attribute *attribute, const X509_NAME_ENTRY *entry)
{
    if (OBJ_obj2nid(X509_NAME_ENTRY_get_object(entry)) != attribute->nid)
        return false;
    uint8_t *value = NULL;
    const int size = ASN1_STRING_to_UTF8(&value, X509_NAME_ENTRY_get_data(entry));
    const bool matches =
        size >= 0 && matches_piece((struct piece){attribute->value, strlen(attribute->value)},
                                   (struct piece){(char *)value, (size_t)size}, false);
    OPENSSL_free(value);
    return matches;
}

/* Attributes are compared one by one, so that no comma in a value can pose as another. Those
 * without a star go first, lest one with a star take their match. */
bool pattern_matches_subject(const char *pattern, const X509_NAME *subject)
{
    if (strcmp(pattern, "*") == 0)
        return true;
    const char separator = take_separator(&pattern);
    const int count = X509_NAME_entry_count(subject);
    bool is_taken[MOST_ATTRIBUTES] = {false};
    int taken = 0;
    for (int takes_stars = 0; takes_stars <= 1 && count <= MOST_ATTRIBUTES; takes_stars++) {
        struct attribute attribute;
        for (const char *rest = pattern; *rest != '\0';) {
            if (take_attribute(&rest, separator, &attribute, NULL) != MUSTER_OK)
                return false;
            if ((strchr(attribute.value, '*') != NULL) != takes_stars)
                continue;
            int i = 0;
            while (i < count &&
                   (is_taken[i] || !matches_entry(&attribute, X509_NAME_get_entry(subject, i))))
                i++;
            if (i == count)
                return false;
            is_taken[i] = true;
            taken++;
        }
    }
    return taken == count;
}
