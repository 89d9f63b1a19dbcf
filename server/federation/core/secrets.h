/* Rebuilding the clients' secrets from their shares, and taking their masks off a sum. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/board.h"

/* Each server takes off its `part` of so many, from its own sum, before the sums are added. All
 * rebuild every secret, so all give MUSTER_INVALID_ARGUMENT if one is corrupt. */
muster_status secrets_unmask(const struct board *board, size_t threshold, size_t part, size_t parts,
                             const struct masked *sum, struct log *log, muster_error *error);
