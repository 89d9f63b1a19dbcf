#include "common/trust/uri_pattern.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/pki/identity.h"
#include "common/trust/pattern.h"

static const char our_scheme[] = "muster://";

bool uri_is_ours(const char *uri)
{
    return strncmp(uri, our_scheme, strlen(our_scheme)) == 0;
}

/* Decodes a URI's escapes, except those that would change where a part ends. `to` holds three times
 * `size`, and a terminator. In a muster:// name, an escaped slash is the same as a plain one. */
static void decode(char *to, const uint8_t *from, size_t size, bool is_pattern)
{
    const bool is_ours = size >= strlen(our_scheme) &&
                         strncasecmp((const char *)from, our_scheme, strlen(our_scheme)) == 0;
    for (size_t i = 0; i < size; i++) {
        const int high = from[i] == '%' && i + 2 < size ? OPENSSL_hexchar2int(from[i + 1]) : -1;
        const int low = high >= 0 ? OPENSSL_hexchar2int(from[i + 2]) : -1;
        const uint8_t byte = (uint8_t)(low >= 0 ? high << 4 | low : from[i]);
        i += low >= 0 ? 2 : 0;
        if (low < 0 && byte == '*' && is_pattern) {
            *to++ = *PATTERN_ANY;
        } else if (byte == '\0' || byte == '%' || byte == (uint8_t)*PATTERN_ANY ||
                   (low >= 0 && strchr(is_ours ? "?" : "/?#", byte) != NULL)) {
            *to = '%';
            text_hex(to + 1, &byte, 1);
            to += 3;
        } else {
            *to++ = (char)byte;
        }
    }
    *to = '\0';
}

static void lower(char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] | 0x20 : text[i]);
}

static void normalise_start(char *uri)
{
    char *rest = uri + strcspn(uri, ":/");
    lower(uri, (size_t)(rest - uri));
    if (strncmp(uri, "urn:", 4) == 0)
        lower(rest,
              strncasecmp(rest, ":uuid:", 6) == 0 ? strlen(rest) : 1 + strcspn(rest + 1, ":"));
    if (strncmp(rest, "://", 3) != 0)
        return;
    char *host = rest + 3;
    char *end = host + strcspn(host, "/?#");
    char *user_end = memrchr(host, '@', (size_t)(end - host));
    host = user_end != NULL ? user_end + 1 : host;
    lower(host, (size_t)(end - host));
    const char *port = strncmp(uri, "https:", 6) == 0  ? ":443"
                       : strncmp(uri, "http:", 5) == 0 ? ":80"
                                                       : "";
    const size_t size = strlen(port);
    if ((size_t)(end - host) > size && strncmp(end - size, port, size) == 0)
        memmove(end - size, end, strlen(end) + 1);
}

/* Returns the URI in Unicode's composed form, which is at most three times as long, or NULL if
 * memory ran out. */
static char *compose(const char *uri)
{
    const size_t capacity = 3 * strlen(uri) + 1;
    char *composed = calloc(capacity, 1);
    while (composed != NULL && *uri != '\0') {
        const size_t size = strcspn(uri, PATTERN_ANY);
        uint8_t *part = NULL;
        const ssize_t result = size > 0 ? utf8proc_map((const uint8_t *)uri, (ssize_t)size, &part,
                                                       UTF8PROC_STABLE | UTF8PROC_COMPOSE)
                                        : UTF8PROC_ERROR_INVALIDUTF8;
        if (result == UTF8PROC_ERROR_NOMEM) {
            free(composed);
            return NULL;
        }
        text_append(composed, capacity, "%.*s%.1s", (int)(result >= 0 ? (size_t)result : size),
                    result >= 0 ? (const char *)part : uri, uri + size);
        free(part);
        uri += size + (uri[size] != '\0');
    }
    return composed;
}

static char *canonical(const uint8_t *bytes, size_t size, bool is_pattern)
{
    char *decoded = calloc(3 * size + 1, 1);
    if (decoded == NULL)
        return NULL;
    decode(decoded, bytes, size, is_pattern);
    normalise_start(decoded);
    char *composed = compose(decoded);
    free(decoded);
    return composed;
}

char *uri_canonical(const ASN1_STRING *uri)
{
    return canonical(ASN1_STRING_get0_data(uri), (size_t)ASN1_STRING_length(uri), false);
}

/* Checks the part of a pattern that follows muster://. */
static const char *find_flaw_in_ours(const char *rest)
{
    const size_t kind_size = strcspn(rest, "/");
    char kind[LIMIT_PATTERN_BYTES + 1];
    text_copy(kind, MIN(kind_size + 1, sizeof kind), rest);
    bool is_kind = false;
    for (size_t i = 0; identity_kind_names[i] != NULL; i++)
        is_kind |= pattern_matches_parts(kind, identity_kind_names[i], "");
    const char *name = rest + kind_size + (rest[kind_size] != '\0');
    const char *query = name + strcspn(name, "?");
    if (!is_kind || (name == query && strcmp(rest, PATTERN_ANY) != 0) ||
        (*query != '\0' && !pattern_matches_parts("?job=" PATTERN_ANY, query, "") &&
         strcmp(query, "?" PATTERN_ANY) != 0))
        return "expected muster://KIND/NAME, where KIND is scheduler, server, admin, node or "
               "client, and perhaps ?job=JOB";
    if (strncmp(name, "dns:", 4) == 0 || strncmp(name, "uri:", 4) == 0 ||
        strncmp(name, "subject:", 8) == 0)
        return "a rule gave that identity, and no certificate holds it; put the name that follows "
               "dns:, uri: or subject: in a rule with that field";
    return NULL;
}

static const char *find_flaw(const char *text, const char *pattern)
{
    static const char of_scheme[] = "abcdefghijklmnopqrstuvwxyz0123456789+-." PATTERN_ANY;
    const char *after_scheme = pattern + strspn(pattern, of_scheme);
    if (uri_is_ours(pattern))
        return strstr(text, ", ") != NULL ? "give each URI a rule of its own"
                                          : find_flaw_in_ours(pattern + strlen(our_scheme));
    if (strpbrk(text, " \"<>\\") != NULL)
        return "no URI has a space, a quote or a backslash; give each URI a rule of its own";
    if (strcmp(pattern, PATTERN_ANY) == 0 || strncmp(pattern, PATTERN_ANY "/", 2) == 0)
        return NULL;
    if (after_scheme == pattern || *after_scheme != ':' || strncmp(pattern, "muster:", 7) == 0 ||
        strncmp(pattern, "dns:", 4) == 0)
        return "expected a whole URI, such as spiffe://example.org/ns/vision/*";
    return NULL;
}

muster_status uri_pattern_parse(const char *text, char **out, muster_error *error)
{
    text = pattern_skip_label(text, "URI:");
    *out = canonical((const uint8_t *)text, strlen(text), true);
    if (*out == NULL)
        return error_no_memory(error);
    const char *flaw = find_flaw(text, *out);
    return flaw != NULL ? error_set(error, MUSTER_INVALID_ARGUMENT, "%s", flaw) : MUSTER_OK;
}

bool uri_pattern_matches(const char *pattern, const char *uri)
{
    if (!uri_is_ours(uri) || strchr(pattern, '?') != NULL)
        return pattern_matches_parts(pattern, uri, "/");
    char unconfined[sizeof(struct identity_text)];
    text_copy(unconfined, MIN(strcspn(uri, "?") + 1, sizeof unconfined), uri);
    return pattern_matches_parts(pattern, unconfined, "/");
}

bool uri_pattern_covers(const char *wide, const char *narrow)
{
    /* A star in the scheme may match muster://, and no rule that grants rights applies to such
     * names. */
    return strcspn(narrow, PATTERN_ANY) > strcspn(narrow, ":") &&
           pattern_matches_parts(wide, narrow, "/");
}
