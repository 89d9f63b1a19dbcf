#include "client/endpoint/own_address.h"

#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/net/interface.h"
#include "common/net/socket.h"

static struct address address_setting(const struct settings *settings, enum setting setting)
{
    struct address address = {.port = -1, .last_port = -1};
    if (settings_has(settings, setting))
        address_parse(settings_text(settings, setting), ADDRESS_LISTEN, &address, NULL);
    return address;
}

static muster_status contradict(const struct settings *settings, enum setting first,
                                enum setting second, const char *why, muster_error *error)
{
    const struct setting_value *values = settings->values;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "%s is \"%.100s\" and %s is \"%.100s\", but %s", values[first].origin,
                     values[first].text, values[second].origin, values[second].text, why);
}

muster_status own_address_check(const struct settings *settings, muster_error *error)
{
    const struct address listen = address_setting(settings, SETTING_LISTEN);
    const struct address advertised = address_setting(settings, SETTING_ADVERTISE);
    if (settings_number(settings, SETTING_DIAL_ONLY) && settings_has(settings, SETTING_ADVERTISE))
        return contradict(settings, SETTING_DIAL_ONLY, SETTING_ADVERTISE,
                          "a node that only dials out has nothing to advertise", error);
    if (settings_number(settings, SETTING_DIAL_ONLY) &&
        (settings_has(settings, SETTING_INTERFACE) ||
         (listen.host[0] != '\0' && !address_is_loopback(listen.host))))
        return contradict(settings, SETTING_DIAL_ONLY,
                          listen.host[0] != '\0' ? SETTING_LISTEN : SETTING_INTERFACE,
                          "a node that only dials out listens on loopback", error);
    if (settings_has(settings, SETTING_INTERFACE) && listen.host[0] != '\0' &&
        !address_is_wildcard(listen.host))
        return contradict(settings, SETTING_INTERFACE, SETTING_LISTEN,
                          "only one of them can choose the address", error);
    if (advertised.port > 0 &&
        advertised.last_port - advertised.port != listen.last_port - listen.port)
        return contradict(settings, SETTING_ADVERTISE, SETTING_LISTEN,
                          "advertised ports stand for a range of the same length", error);
    return MUSTER_OK;
}

static muster_status choose_host(const struct settings *settings, const struct address *route,
                                 struct address *out, muster_error *error)
{
    const struct setting_value *list = &settings->values[SETTING_INTERFACE];
    /* A node that only dials out still listens on loopback, where the ranks of its own host can
     * reach it. */
    if (settings_number(settings, SETTING_DIAL_ONLY)) {
        TEXT_COPY(out->host, "127.0.0.1");
        return MUSTER_OK;
    }
    TEXT_COPY(out->host, route->host);
    const muster_status status = settings_has(settings, SETTING_INTERFACE)
                                     ? interface_choose(list->text, route->host, out->host, error)
                                     : MUSTER_OK;
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "%s is \"%.100s\"", list->origin, list->text);
}

muster_status own_address_choose_host(const struct settings *settings, const struct address *route,
                                      struct address *out, muster_error *error)
{
    const struct address advertised = address_setting(settings, SETTING_ADVERTISE);
    const struct address listen = address_setting(settings, SETTING_LISTEN);
    if (advertised.host[0] != '\0')
        TEXT_COPY(out->host, advertised.host);
    else if (listen.host[0] != '\0' && !address_is_wildcard(listen.host))
        TEXT_COPY(out->host, listen.host);
    else if (settings_number(settings, SETTING_DIAL_ONLY))
        TEXT_COPY(out->host, route->host);
    else
        return choose_host(settings, route, out, error);
    return MUSTER_OK;
}

muster_status own_address_listen(const struct settings *settings, const struct address *route,
                                 int *listener, struct own_address *out, muster_error *error)
{
    const char *origin = settings->values[SETTING_LISTEN].origin;
    struct address listen = address_setting(settings, SETTING_LISTEN);
    struct address chosen;
    muster_status status = choose_host(settings, route, &chosen, error);
    if (status != MUSTER_OK)
        return status;
    if (listen.host[0] == '\0')
        TEXT_COPY(listen.host, chosen.host);
    status = socket_listen(&listen, listener, error);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "%s", origin);

    struct address *bound = &out->bound;
    struct address *advertised = &out->advertised;
    *bound = socket_local_address(*listener);
    *advertised = address_setting(settings, SETTING_ADVERTISE);
    if (advertised->host[0] == '\0' && address_is_wildcard(bound->host) &&
        !address_is_ipv6(bound->host) && address_is_ipv6(chosen.host)) {
        descriptor_close(*listener);
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s: 0.0.0.0 is IPv4 alone, but peers would be told to dial %s; listen on "
                         "[::], or set MUSTER_INTERFACE to an IPv4 network",
                         origin, chosen.host);
    }
    if (advertised->host[0] == '\0')
        TEXT_COPY(advertised->host, address_is_wildcard(bound->host) ? chosen.host : bound->host);
    if (advertised->last_port > advertised->port)
        advertised->port += bound->port - listen.port;
    advertised->port = advertised->last_port =
        advertised->port > 0 ? advertised->port : bound->port;
    out->inbound = settings_number(settings, SETTING_DIAL_ONLY) ? MUSTER__V1__INBOUND__INBOUND_NONE
                   : settings_has(settings, SETTING_ADVERTISE)
                       ? MUSTER__V1__INBOUND__INBOUND_PROMISED
                       : MUSTER__V1__INBOUND__INBOUND_UNSPECIFIED;
    return MUSTER_OK;
}
