/* Evicting the nodes whose certificates were revoked. */
#pragma once

#include "server/scheduler/core/model/scheduler_data.h"

/* Returns whether the certificate with this id is revoked. */
typedef bool scheduler_is_revoked(const void *context, const char *certificate);

/* Evicts every node whose latest call came with a revoked certificate. */
void scheduler_revoke(struct scheduler *scheduler, scheduler_is_revoked *is_revoked,
                      const void *context);
