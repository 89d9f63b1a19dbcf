/* Routes: names under which nodes publish an address for others to look up. A route is deleted when
 * its node finishes or goes. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"

/* Fails if the name is taken. */
muster_status scheduler_register_route(const struct requester *requester, const char *name,
                                       const char *address, muster_error *error);

/* Answers through the `found` effect. With a timeout of 0 it does not wait. */
muster_status scheduler_lookup_route(const struct requester *requester, const char *name,
                                     int64_t timeout_ms, void *caller, struct waiter **out,
                                     muster_error *error);

/* Only the node that registered a route may delete it. */
muster_status scheduler_delete_route(const struct requester *requester, const char *name,
                                     int64_t *was_present, muster_error *error);
