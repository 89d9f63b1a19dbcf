/* Finding the servers, connecting to them as client/pairing/pairing.h describes, and retrying
 * attempts that fail. */
#pragma once

#include "client/parameters/handle_state.h"
#include "common/base/error.h"

/* One try at a public call. It must be safe to repeat. */
typedef muster_status parameter_attempt(muster_parameters *parameters, const void *context,
                                        muster_error *error);

/* Makes the attempt until it returns anything but MUSTER_UNAVAILABLE, or the handle's timeout has
 * passed. It reconnects between tries. With a NULL attempt it only connects. */
muster_status links_retry(muster_parameters *parameters, parameter_attempt *attempt,
                          const void *context, muster_error *error);

/* Tries once to find every server, pair with it and say hello. */
muster_status links_open(muster_parameters *parameters, muster_error *error);

/* Says hello on every link, which brings the handle's record of the shards' revisions up to
 * date. */
muster_status links_say_hello(muster_parameters *parameters, muster_error *error);

/* Closes the links, and frees the channels' buffers. */
void links_free(muster_parameters *parameters);
