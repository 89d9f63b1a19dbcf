/* From trained weights to what terms let a client send: their change from the published model,
 * clipped, perhaps with noise, and perhaps as whole numbers. A tensor that is left out has none. */
#pragma once

#include <muster/federated.h>

#include "client/failover/model_buffer.h"
#include "common/protocol/federation/masking.h"

/* Makes the checks that a server would, which cannot. `layout` is that of the update's tensors. */
muster_status change_check(const struct terms *terms, const struct model_buffer *base,
                           const muster_update *update, const struct layout *layout,
                           muster_error *error);

/* Of an update that has passed. Under masking it fills `to`, which has its memory. Otherwise it
 * adds the change to the base. */
muster_status change_make(const struct terms *terms, struct model_buffer *base,
                          const muster_update *update, const struct layout *layout,
                          const struct masked *to, muster_clipping *clipping, muster_error *error);
