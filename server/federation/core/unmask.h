/* Unmasking the sum of the updates under secure aggregation: rebuilding the clients' secrets from
 * their shares, and removing their masks. common/protocol/federation/masking.h explains the
 * protocol. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/note_store.h"

/* Removes this server's share of the masks from its own sum, before the servers' sums are added.
 * `part` is its rank among `parts` servers. Every server rebuilds every secret, so all return
 * MUSTER_INVALID_ARGUMENT if one is corrupt. */
muster_status unmask_sum(const struct note_store *note_store, size_t threshold, size_t part,
                         size_t parts, const struct masked *sum, struct log *log,
                         muster_error *error);
