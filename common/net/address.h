/* Addresses as people write them, and as sockets take them. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/base/limits.h"

/* "host:port", "[::1]:port", or either part alone. Some uses take "first-last" for the port. */
struct address {
    char host[LIMIT_HOST_BYTES + 1]; /* Empty if not given. */
    int port;                        /* -1 if not given. */
    int last_port;
};

enum address_use {
    ADDRESS_DIAL,      /* Needs a host. */
    ADDRESS_ADVERTISE, /* A host, a port or both; or a range of ports. */
    ADDRESS_LISTEN,    /* Like ADDRESS_ADVERTISE, but port 0 and wildcards are allowed. */
};

struct address_text {
    char text[LIMIT_ADDRESS_BYTES + 1];
};

muster_status address_parse(const char *text, enum address_use use, struct address *out,
                            muster_error *error);
struct address_text address_format(const struct address *address);
bool address_is_numeric(const char *host);
bool address_is_ipv6(const char *host);
bool address_is_wildcard(const char *host);
bool address_is_loopback(const char *host);

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct socket_addresses {
    union socket_address items[LIMIT_DIAL_ADDRESSES];
    size_t count;
};

/* Looks the host up, which blocks unless it is numeric. IPv4 addresses come first. */
muster_status address_resolve(const struct address *address, struct socket_addresses *out,
                              muster_error *error);

struct address address_of_socket(const union socket_address *socket_address);
socklen_t socket_address_size(const union socket_address *socket_address);
void socket_address_set_port(union socket_address *socket_address, int port);
