#include "common/trust/host_pattern.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/trust/pattern.h"

/* An IPv4 address that is mapped into IPv6 is that IPv4 address. */
static char *address_canonical(const uint8_t *bytes, size_t size)
{
    static const uint8_t mapped[12] = {[10] = 0xFF, [11] = 0xFF};
    char text[INET6_ADDRSTRLEN] = "";
    if (size == 4 || (size == 16 && memcmp(bytes, mapped, sizeof mapped) == 0))
        inet_ntop(AF_INET, bytes + size - 4, text, sizeof text);
    else if (size == 16)
        inet_ntop(AF_INET6, bytes, text, sizeof text);
    return strdup(text);
}

/* A byte that no DNS name has becomes `?`, which only a star matches. */
static char *dns_canonical(const uint8_t *bytes, size_t size, bool is_pattern)
{
    size -= size > 1 && bytes[size - 1] == '.';
    char *name = calloc(size + 1, 1);
    for (size_t i = 0; name != NULL && i < size; i++) {
        const uint8_t byte = bytes[i];
        name[i] = (char)(byte >= 'A' && byte <= 'Z'  ? byte | 0x20
                         : byte == '*' && is_pattern ? *PATTERN_ANY
                         : byte > ' ' && byte <= '~' ? byte
                                                     : '?');
    }
    return name;
}

char *host_name_canonical(const GENERAL_NAME *name)
{
    const ASN1_STRING *value = GENERAL_NAME_get0_value(name, NULL);
    const uint8_t *bytes = ASN1_STRING_get0_data(value);
    const size_t size = (size_t)ASN1_STRING_length(value);
    return name->type == GEN_IPADD ? address_canonical(bytes, size)
                                   : dns_canonical(bytes, size, false);
}

static const char *find_flaw(const char *name)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.*";
    const char *odd = name + strspn(name, allowed);
    if (strchr(name, '/') != NULL)
        return "no DNS name has a slash; for a URI, use \"uri\"";
    if ((uint8_t)*odd >= 0x80)
        return "certificates hold DNS names in ASCII; write its xn-- form, as `muster certs show` "
               "prints it";
    if (*odd != '\0' || name[0] == '\0' || name[0] == '.' || strstr(name, "..") != NULL)
        return "expected one DNS name such as *.ml.example, or one IP address, without a port";
    if (name[strspn(name, "0123456789.*")] == '\0' && strpbrk(name, "0123456789") != NULL &&
        strchr(name, '.') != NULL)
        return "an IP address must be whole, without * or leading zeros";
    return NULL;
}

/* Patterns are often pasted from a tool's output. So this accepts the label that OpenSSL prints
 * before a name, and the quotes that `muster certs show` prints around it. */
muster_status host_pattern_parse(const char *text, char **out, muster_error *error)
{
    static const char *const labels[] = {"DNS:", "IP Address:", "IP:"};
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        text = pattern_skip_label(text, labels[i]);
    const size_t size = strlen(text);
    const bool is_enclosed = size >= 2 && ((text[0] == '"' && text[size - 1] == '"') ||
                                           (text[0] == '[' && text[size - 1] == ']'));
    char name[LIMIT_PATTERN_BYTES + 1];
    text_copy(name, is_enclosed ? size - 1 : sizeof name, text + is_enclosed);

    uint8_t address[16];
    if (inet_pton(AF_INET, name, address) == 1)
        *out = address_canonical(address, 4);
    else if (inet_pton(AF_INET6, name, address) == 1)
        *out = address_canonical(address, 16);
    else if (find_flaw(name) != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s", find_flaw(name));
    else
        *out = dns_canonical((const uint8_t *)name, strlen(name), true);
    return *out != NULL ? MUSTER_OK : error_no_memory(error);
}

bool host_pattern_matches(const char *pattern, const char *name, bool is_address)
{
    return is_address ? strcmp(pattern, name) == 0 : pattern_matches_parts(pattern, name, ".");
}

bool host_pattern_covers(const char *wide, const char *narrow)
{
    uint8_t address[16];
    return host_pattern_matches(wide, narrow,
                                inet_pton(AF_INET, narrow, address) == 1 ||
                                    inet_pton(AF_INET6, narrow, address) == 1);
}
