#include "common/trust/subject.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/base/buffer.h"
#include "common/base/text.h"
#include "common/trust/pattern.h"

void subject_fini(struct subject *subject)
{
    for (int i = 0; i < subject->count; i++) {
        ASN1_OBJECT_free(subject->attributes[i].type);
        free(subject->attributes[i].value);
    }
    subject->count = 0;
}

static muster_status fold(const char *text, size_t size, struct buffer *to, muster_error *error)
{
    const utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE;
    uint8_t *folded = NULL;
    const ssize_t result =
        size > 0 ? utf8proc_map((const uint8_t *)text, (ssize_t)size, &folded, options) : 0;
    const bool is_added = result == 0 || (result > 0 && buffer_append(to, folded, (size_t)result));
    free(folded);
    if (result == UTF8PROC_ERROR_INVALIDUTF8)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "its escapes are not UTF-8; copy it from `muster certs show`");
    return is_added ? MUSTER_OK : error_no_memory(error);
}

/* Returns a copy without leading or trailing white space, and with each inner run of it made one
 * space. A zero byte must not end the value, so it becomes 0xFE, which UTF-8 never has. */
static char *collapse_spaces(const uint8_t *text, size_t size)
{
    char *value = calloc(size + 1, 1);
    size_t length = 0;
    bool owes_space = false;
    for (size_t i = 0; value != NULL && i < size; i++) {
        if (text[i] == ' ' || (text[i] >= '\t' && text[i] <= '\r')) {
            owes_space = length > 0;
            continue;
        }
        if (owes_space)
            value[length++] = ' ';
        owes_space = false;
        value[length++] = (char)(text[i] != '\0' ? text[i] : 0xFE);
    }
    return value;
}

muster_status subject_add(struct subject *subject, ASN1_OBJECT *type, const char *text, size_t size,
                          muster_error *error)
{
    if (type == NULL)
        return error_no_memory(error);
    if (subject->count == LIMIT_SUBJECT_ATTRIBUTES) {
        ASN1_OBJECT_free(type);
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "it has more than the limit of %d attributes", LIMIT_SUBJECT_ATTRIBUTES);
    }
    /* LDAP's "uid" is OpenSSL's "UID", and OpenSSL's "uid" is another type. */
    if (OBJ_obj2nid(type) == NID_uniqueIdentifier) {
        ASN1_OBJECT_free(type);
        type = OBJ_nid2obj(NID_userId);
    }
    struct attribute *attribute = &subject->attributes[subject->count++];
    *attribute = (struct attribute){type};

    struct buffer folded = {0};
    muster_status status = MUSTER_OK;
    for (size_t start = 0, end = 0; status == MUSTER_OK && end <= size; end++) {
        if (end < size && text[end] != *PATTERN_ANY)
            continue;
        status = fold(text + start, end - start, &folded, error);
        if (status == MUSTER_OK && end < size && !buffer_append(&folded, PATTERN_ANY, 1))
            status = error_no_memory(error);
        start = end + 1;
    }
    if (status == MUSTER_OK &&
        (attribute->value = collapse_spaces(buffer_data(&folded), buffer_size(&folded))) == NULL)
        status = error_no_memory(error);
    buffer_fini(&folded);
    return status;
}

/* A value that is not text is compared by its bytes, in hexadecimal. */
muster_status subject_add_string(struct subject *subject, ASN1_OBJECT *type,
                                 const ASN1_STRING *value, muster_error *error)
{
    uint8_t *text = NULL;
    int size = ASN1_STRING_to_UTF8(&text, value);
    ERR_clear_error();
    if (size < 0 || !text_is_utf8(text, (size_t)size)) {
        OPENSSL_free(text);
        size = 1 + 2 * ASN1_STRING_length(value);
        text = OPENSSL_malloc((size_t)size + 1);
        if (text == NULL) {
            ASN1_OBJECT_free(type);
            return error_no_memory(error);
        }
        text[0] = '#';
        text_hex((char *)text + 1, ASN1_STRING_get0_data(value), (size_t)ASN1_STRING_length(value));
    }
    const muster_status status = subject_add(subject, type, (char *)text, (size_t)size, error);
    OPENSSL_free(text);
    return status;
}

bool subject_read(const X509_NAME *name, struct subject *out)
{
    const int count = X509_NAME_entry_count(name);
    out->count = 0;
    for (int i = 0; count <= LIMIT_SUBJECT_ATTRIBUTES && i < count; i++) {
        const X509_NAME_ENTRY *entry = X509_NAME_get_entry(name, i);
        if (subject_add_string(out, OBJ_dup(X509_NAME_ENTRY_get_object(entry)),
                               X509_NAME_ENTRY_get_data(entry), NULL) != MUSTER_OK)
            return false;
    }
    return true;
}

/* Pairs a pattern's attributes with a subject's, by bipartite matching. A greedy choice is not
 * enough: with the pattern "OU=*, OU=a*", "OU=*" must leave the value "ab" to "OU=a*". */
struct pairing {
    int count;
    bool fits[LIMIT_SUBJECT_ATTRIBUTES][LIMIT_SUBJECT_ATTRIBUTES];
    /* For each attribute of the subject, the pattern's attribute that is paired with it, or -1. */
    int holder[LIMIT_SUBJECT_ATTRIBUTES];
    bool is_tried[LIMIT_SUBJECT_ATTRIBUTES];
};

static bool pair(struct pairing *pairing, int wanted)
{
    for (int i = 0; i < pairing->count; i++) {
        if (pairing->is_tried[i] || !pairing->fits[wanted][i])
            continue;
        pairing->is_tried[i] = true;
        if (pairing->holder[i] < 0 || pair(pairing, pairing->holder[i])) {
            pairing->holder[i] = wanted;
            return true;
        }
    }
    return false;
}

bool subject_matches(const struct subject *pattern, const struct subject *subject)
{
    if (pattern->count != subject->count)
        return false;
    struct pairing pairing = {subject->count};
    for (int i = 0; i < pairing.count; i++)
        pairing.holder[i] = -1;
    for (int wanted = 0; wanted < pairing.count; wanted++) {
        const struct attribute *ours = &pattern->attributes[wanted];
        for (int i = 0; i < pairing.count; i++) {
            const struct attribute *theirs = &subject->attributes[i];
            pairing.fits[wanted][i] = OBJ_cmp(ours->type, theirs->type) == 0 &&
                                      pattern_matches_parts(ours->value, theirs->value, "");
            pairing.is_tried[i] = false;
        }
        if (!pair(&pairing, wanted))
            return false;
    }
    return true;
}
