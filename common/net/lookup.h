/* A name look-up on a thread of its own, because getaddrinfo blocks and cannot be cancelled. */
#pragma once

#include "common/net/address.h"

struct lookup;

muster_status lookup_new(const struct address *address, struct lookup **out, muster_error *error);

/* Returns a descriptor that becomes readable when the result is ready. */
int lookup_descriptor(const struct lookup *lookup);

/* Fails with MUSTER_UNAVAILABLE if the name is unknown, or if the answer has not come yet. */
muster_status lookup_result(struct lookup *lookup, struct socket_addresses *out,
                            muster_error *error);

/* Does not wait: a thread that is still looking the name up cleans up after itself. */
void lookup_free(struct lookup *lookup);
