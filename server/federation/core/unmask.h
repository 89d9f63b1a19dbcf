/* Rebuilding the clients' secrets from their shares, and taking their masks off a sum. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/note_store.h"

/* Each server takes off its `part` of so many, from its own sum, before the sums are added. All
 * rebuild every secret, so all give MUSTER_INVALID_ARGUMENT if one is corrupt. */
muster_status unmask_sum(const struct note_store *note_store, size_t threshold, size_t part,
                         size_t parts, const struct masked *sum, struct log *log,
                         muster_error *error);
