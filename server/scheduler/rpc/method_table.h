/* The methods that the scheduler serves, which kinds of certificate may call each, and which are
 * refused while the disk is full. */
#pragma once

#include "common/rpc/server.h"

/* Each handler's context is the struct service. */
extern const struct rpc_route service_routes[];
extern const size_t service_route_count;
