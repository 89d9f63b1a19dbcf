/* What a daemon serves, for gRPC's health and reflection services. */
#pragma once

#include "common/rpc/server.h"

/* The routes must outlive it. NULL if memory ran out. */
struct directory *directory_new(const struct rpc_route *routes, size_t route_count);
void directory_free(struct directory *directory);

/* Tells those who watch its health that the daemon stops serving. Accepts NULL. */
void directory_close(struct directory *directory);

/* These take their requests as an rpc_handler does. */
void directory_check_health(const struct directory *directory, struct rpc_call *call,
                            const ProtobufCMessage *request);
void directory_watch_health(struct directory *directory, struct rpc_call *call,
                            const ProtobufCMessage *request);
void directory_reflect(const struct directory *directory, struct rpc_call *call,
                       const ProtobufCMessage *request);
