/* The Federation service's method table: which handler serves each method, and to which kinds of
 * certificate. */
#pragma once

#include "common/rpc/server.h"

extern const struct rpc_route fl_service_routes[];
extern const size_t fl_service_route_count;
