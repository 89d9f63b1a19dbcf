/* The settings of the scheduler's service. Each pointer may be NULL, and must otherwise outlive the
 * service. */
#pragma once

#include "common/base/log.h"
#include "server/relay/relay.h"
#include "server/scheduler/store/store.h"

struct service_options {
    struct log *log; /* NULL to log nothing. */
    struct store *store;
    const struct relay *relay;
};
