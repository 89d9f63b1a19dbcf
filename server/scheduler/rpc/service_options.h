/* What the scheduler's service is made with. */
#pragma once

#include "common/base/log.h"
#include "server/relay/relay.h"
#include "server/scheduler/store/store.h"

struct service_options {
    struct log *log; /* Each member may be NULL, and must otherwise outlive the service. */
    struct store *store;
    const struct relay *relay;
};
