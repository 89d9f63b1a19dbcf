/* Turning trained weights into what the plan's terms let a client send: their change from the
 * published model, clipped, and perhaps with noise or as integers. A tensor that the update leaves
 * out counts as unchanged. */
#pragma once

#include <muster/federated.h>

#include "client/failover/model_buffer.h"
#include "common/protocol/federation/masking.h"

/* Makes the checks that a server makes on a plain update, since it cannot make them on a masked or
 * noisy one. `layout` describes the update's tensors. */
muster_status change_check(const struct terms *terms, const struct model_buffer *base,
                           const muster_update *update, const struct layout *layout,
                           muster_error *error);

/* Converts an update that has passed change_check. Under masking it fills `to`, whose memory the
 * caller has allocated. Otherwise `to` is NULL, and the change is added to the tensors of `base`,
 * which are then what is sent. */
muster_status change_make(const struct terms *terms, struct model_buffer *base,
                          const muster_update *update, const struct layout *layout,
                          const struct masked *to, muster_clipping *clipping, muster_error *error);
