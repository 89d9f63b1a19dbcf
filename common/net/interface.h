/* This host's addresses, and choosing among them. */
#pragma once

#include "common/net/address.h"

/* A list, with commas, of interfaces' names, which may have * and ?, and of networks such as
 * 10.0.0.0/8 or fd00::/64. */
muster_status interface_check_list(const char *list, muster_error *error);

/* The first item that matches an interface which is up and has a carrier decides. Among its
 * addresses, `preferred` wins, and then one of that family. IPv6's link-local addresses never
 * count. */
muster_status interface_choose(const char *list, const char *preferred,
                               char host[LIMIT_HOST_BYTES + 1], muster_error *error);

/* Appends "; this host has eth0 10.0.0.5/24, ...", if the system tells. */
void interface_append_all(muster_error *error);
