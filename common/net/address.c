#include "common/net/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"

static bool is_port_text(const char *text)
{
    return text[0] != '\0' && text[strspn(text, "0123456789-")] == '\0';
}

static muster_status parse_ports(char *text, enum address_use use, struct address *out,
                                 muster_error *error)
{
    char *dash = use != ADDRESS_DIAL ? strchr(text, '-') : NULL;
    if (dash != NULL)
        *dash = '\0';
    const int least = use == ADDRESS_LISTEN && dash == NULL ? 0 : 1;
    int64_t first;
    if (parse_integer(text, least, 65535, &first, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "a port is %d to 65535", least);
    int64_t last = first;
    if (dash != NULL && parse_integer(dash + 1, first, 65535, &last, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "a range of ports goes from its lowest to its highest, at most 65535");
    out->port = (int)first;
    out->last_port = (int)last;
    return MUSTER_OK;
}

static muster_status parse_host(const char *host, struct address *out, muster_error *error)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    const bool looks_numeric = host[0] != '\0' && host[strspn(host, "0123456789.")] == '\0';
    const bool is_name = host[strspn(host, allowed)] == '\0' && !looks_numeric;
    if (address_is_ipv6(host) && strchr(host, '%') != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"%s\" has a zone, which means nothing on another host; use an address "
                         "that is not link-local",
                         host);
    if (!TEXT_COPY(out->host, host) || !(is_name || address_is_numeric(host)))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "\"%s\" is neither a host name nor an IP address", host);
    return MUSTER_OK;
}

muster_status address_parse(const char *text, enum address_use use, struct address *out,
                            muster_error *error)
{
    *out = (struct address){.port = -1, .last_port = -1};
    char copy[LIMIT_ADDRESS_BYTES + 1];
    if (!TEXT_COPY(copy, text))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "an address has at most %d bytes",
                         LIMIT_ADDRESS_BYTES);
    if (strstr(copy, "://") != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "expected HOST:PORT, without a scheme");

    const char *host = copy;
    char *ports = NULL;
    char *colon = strchr(copy, ':');
    if (copy[0] == '[') {
        char *close = strchr(copy, ']');
        if (close == NULL || (close[1] != '\0' && close[1] != ':'))
            return error_set(error, MUSTER_INVALID_ARGUMENT, "expected [IPV6-ADDRESS]:PORT");
        ports = close[1] == ':' ? close + 2 : NULL;
        *close = '\0';
        host = copy + 1;
    } else if (colon != NULL && strchr(colon + 1, ':') == NULL) {
        *colon = '\0';
        ports = colon + 1;
    } else if (is_port_text(copy)) {
        host = "";
        ports = copy;
    }
    if (host[0] == '\0' && (use == ADDRESS_DIAL || ports == NULL))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected HOST:PORT, and the host is missing");

    if (use == ADDRESS_ADVERTISE && address_is_wildcard(host))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s stands for every address when listening, and cannot be dialled", host);
    if (use == ADDRESS_ADVERTISE && strncasecmp(host, "fe80:", strlen("fe80:")) == 0 &&
        strchr(host, '%') == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is link-local, and cannot be dialled",
                         host);

    const muster_status status = parse_host(host, out, error);
    return status == MUSTER_OK && ports != NULL ? parse_ports(ports, use, out, error) : status;
}

struct address_text address_format(const struct address *address)
{
    struct address_text out = {""};
    text_append(out.text, sizeof out.text, address_is_ipv6(address->host) ? "[%s]" : "%s",
                address->host);
    if (address->port >= 0)
        text_append(out.text, sizeof out.text, ":%d", address->port);
    if (address->last_port > address->port)
        text_append(out.text, sizeof out.text, "-%d", address->last_port);
    return out;
}

bool address_is_numeric(const char *host)
{
    struct in6_addr binary;
    return inet_pton(AF_INET, host, &binary) == 1 || inet_pton(AF_INET6, host, &binary) == 1;
}

bool address_is_ipv6(const char *host)
{
    return strchr(host, ':') != NULL;
}

bool address_is_loopback(const char *host)
{
    return address_is_numeric(host) && (strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0);
}

bool address_is_wildcard(const char *host)
{
    return strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
}

static void collect(const struct addrinfo *found, int family, int port,
                    struct socket_addresses *out)
{
    for (; found != NULL && out->count < COUNT_OF(out->items); found = found->ai_next) {
        if (found->ai_family != family)
            continue;
        union socket_address *item = &out->items[out->count++];
        memcpy(item, found->ai_addr, MIN(found->ai_addrlen, sizeof *item));
        socket_address_set_port(item, port);
    }
}

muster_status address_resolve(const struct address *address, struct socket_addresses *out,
                              muster_error *error)
{
    const struct addrinfo hints = {
        .ai_socktype = SOCK_STREAM,
        .ai_flags = address_is_numeric(address->host) ? AI_NUMERICHOST : 0,
    };
    struct addrinfo *found;
    const int failure = getaddrinfo(address->host, NULL, &hints, &found);
    out->count = 0;
    if (failure == 0) {
        collect(found, AF_INET, address->port, out);
        collect(found, AF_INET6, address->port, out);
        freeaddrinfo(found);
    }
    if (out->count == 0)
        return error_set(error, MUSTER_UNAVAILABLE, "look up %s: %s", address->host,
                         gai_strerror(failure != 0 ? failure : EAI_NONAME));
    return MUSTER_OK;
}

struct address address_of_socket(const union socket_address *socket_address)
{
    struct address address = {.port = ntohs(socket_address->ipv4.sin_port)};
    address.last_port = address.port;
    const struct in6_addr *ipv6 = &socket_address->ipv6.sin6_addr;
    if (socket_address->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &socket_address->ipv4.sin_addr, address.host, sizeof address.host);
    else if (IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, &ipv6->s6_addr[12], address.host, sizeof address.host);
    else
        inet_ntop(AF_INET6, ipv6, address.host, sizeof address.host);
    return address;
}

socklen_t socket_address_size(const union socket_address *socket_address)
{
    return socket_address->any.sa_family == AF_INET ? sizeof socket_address->ipv4
                                                    : sizeof socket_address->ipv6;
}

void socket_address_set_port(union socket_address *socket_address, int port)
{
    /* Both families keep the port in the same place. */
    socket_address->ipv4.sin_port = htons((uint16_t)port);
}
