/* The steps that every client takes to fill in the options of a channel to a daemon. */
#pragma once

#include "common/net/address.h"
#include "common/trust/credentials.h"

/* Parses HOST[:PORT] as an address to dial, which gets `default_port` if it names none. */
muster_status rpc_endpoint_parse(const char *text, int default_port, struct address *address,
                                 muster_error *error);

/* Loads a client's credentials, which the caller releases. It also fills in `source`, from which
 * they can be loaded again. An error starts with `origin`, the flag or variable that named
 * `directory`. */
muster_status rpc_endpoint_load_credentials(const char *directory, const char *fallback_ca,
                                            const char *origin, struct credentials_source *source,
                                            struct credentials **credentials, muster_error *error);
