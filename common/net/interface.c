#include "common/net/interface.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"

struct selector {
    char name[INET6_ADDRSTRLEN + 8];
    int family; /* 0 if the item is an interface's name. */
    uint8_t network[sizeof(struct in6_addr)];
    int bits;
};

static muster_status parse_selector(const char *text, struct selector *out, muster_error *error)
{
    *out = (struct selector){""};
    const bool is_whole = text_trim(out->name, sizeof out->name, text);
    char *slash = strchr(out->name, '/');
    if (slash != NULL)
        *slash = '\0';
    out->family = inet_pton(AF_INET, out->name, out->network) == 1    ? AF_INET
                  : inet_pton(AF_INET6, out->name, out->network) == 1 ? AF_INET6
                                                                      : 0;
    const bool is_name = slash == NULL && strlen(out->name) < IFNAMSIZ &&
                         out->name[strspn(out->name, "0123456789.")] != '\0' &&
                         strchr(out->name, ' ') == NULL;
    if (!is_whole || (out->family == 0 && !is_name))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected interfaces such as eth0, or networks such as 10.0.0.0/8, with "
                         "commas between them");
    const int most = out->family == AF_INET ? 32 : 128;
    int64_t bits = most;
    if (slash != NULL && parse_integer(slash + 1, 0, most, &bits, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the prefix of %s has 0 to %d bits",
                         out->name, most);
    out->bits = (int)bits;
    return MUSTER_OK;
}

static bool is_usable(const struct ifaddrs *entry)
{
    const union socket_address *address = (const void *)entry->ifa_addr;
    return address != NULL && (entry->ifa_flags & IFF_RUNNING) &&
           (address->any.sa_family == AF_INET ||
            (address->any.sa_family == AF_INET6 &&
             !IN6_IS_ADDR_LINKLOCAL(&address->ipv6.sin6_addr)));
}

/* The system's addresses are only as long as their family needs. */
static union socket_address widen(const struct sockaddr *address, sa_family_t family)
{
    union socket_address wide = {.ipv6 = {.sin6_family = family}};
    if (address != NULL)
        memcpy(&wide, address, socket_address_size(&wide));
    return wide;
}

static bool bit_of(const union socket_address *address, int index)
{
    const uint8_t *bytes = address->any.sa_family == AF_INET
                               ? (const uint8_t *)&address->ipv4.sin_addr
                               : address->ipv6.sin6_addr.s6_addr;
    return bytes[index / 8] >> (7 - index % 8) & 1;
}

static bool matches(const struct selector *selector, const struct ifaddrs *entry)
{
    if (selector->family == 0)
        return fnmatch(selector->name, entry->ifa_name, 0) == 0;
    const union socket_address address = widen(entry->ifa_addr, entry->ifa_addr->sa_family);
    bool is_within = address.any.sa_family == selector->family;
    for (int i = 0; is_within && i < selector->bits; i++)
        is_within = bit_of(&address, i) == (selector->network[i / 8] >> (7 - i % 8) & 1);
    return is_within;
}

static struct address address_of_entry(const struct ifaddrs *entry)
{
    const union socket_address address = widen(entry->ifa_addr, entry->ifa_addr->sa_family);
    return address_of_socket(&address);
}

static void choose_among(const struct ifaddrs *entry, const struct selector *selector,
                         const char *preferred, char host[LIMIT_HOST_BYTES + 1])
{
    for (int best = 0; entry != NULL; entry = entry->ifa_next) {
        if (!is_usable(entry) || !matches(selector, entry))
            continue;
        const struct address found = address_of_entry(entry);
        const int merit = 1 + (address_is_ipv6(found.host) == address_is_ipv6(preferred)) +
                          (strcmp(found.host, preferred) == 0);
        if (merit > best)
            text_copy(host, LIMIT_HOST_BYTES + 1, found.host);
        best = MAX(best, merit);
    }
}

static muster_status search(const char *list, const struct ifaddrs *entries, const char *preferred,
                            char host[LIMIT_HOST_BYTES + 1], muster_error *error)
{
    char copy[LIMIT_PATH_BYTES + 1];
    TEXT_COPY(copy, list);
    host[0] = '\0';
    char *rest = copy;
    for (const char *item; host[0] == '\0' && (item = strsep(&rest, ",")) != NULL;) {
        struct selector selector;
        if (parse_selector(item, &selector, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
        choose_among(entries, &selector, preferred, host);
    }
    return MUSTER_OK;
}

muster_status interface_check_list(const char *list, muster_error *error)
{
    char host[LIMIT_HOST_BYTES + 1];
    return search(list, NULL, "", host, error);
}

muster_status interface_choose(const char *list, const char *preferred,
                               char host[LIMIT_HOST_BYTES + 1], muster_error *error)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "list the interfaces");
    const muster_status status = search(list, entries, preferred, host, error);
    freeifaddrs(entries);
    if (status != MUSTER_OK || host[0] != '\0')
        return status;
    error_set(error, MUSTER_FAILED_PRECONDITION,
              "no address of an interface that is up and connected matches");
    interface_append_all(error);
    return MUSTER_FAILED_PRECONDITION;
}

void interface_append_all(muster_error *error)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return;
    const char *lead = "; this host has";
    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        if (!is_usable(entry))
            continue;
        const union socket_address mask = widen(entry->ifa_netmask, entry->ifa_addr->sa_family);
        int bits = 0;
        while (bits < (mask.any.sa_family == AF_INET ? 32 : 128) && bit_of(&mask, bits))
            bits++;
        error_append(error, "%s %s %s/%d", lead, entry->ifa_name, address_of_entry(entry).host,
                     bits);
        lead = ",";
    }
    freeifaddrs(entries);
}
