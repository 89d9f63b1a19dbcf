/* This host's addresses, and choosing among them. */
#pragma once

#include "common/net/address.h"

/* Checks a comma-separated list of interface names, which may contain * and ?, and of networks such
 * as 10.0.0.0/8 or fd00::/64. */
muster_status interface_check_list(const char *list, muster_error *error);

/* Chooses an address by the first item of `list` that matches an interface which is up and has a
 * carrier. Among that interface's addresses, `preferred` wins, and then one of the same family.
 * IPv6 link-local addresses are never chosen. */
muster_status interface_choose(const char *list, const char *preferred,
                               char host[LIMIT_HOST_BYTES + 1], muster_error *error);

/* Appends "; this host has eth0 10.0.0.5/24, ..." to the error, if the interfaces can be listed. */
void interface_append_all(muster_error *error);
