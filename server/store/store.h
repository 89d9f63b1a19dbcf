/* Where the scheduler's records go. The service stages each record as it is made, and commits once
 * before a batch of answers leaves; so nothing is acknowledged before it is stored, and many
 * records share one write. Without a store, the state lives in memory alone. */
#pragma once

#include "server/scheduler/scheduler.h"

struct store {
    /* Copies what it needs. A failure here is reported by the next commit. */
    void (*stage)(struct store *store, const struct record *record);
    muster_status (*commit)(struct store *store, muster_error *error);
};
