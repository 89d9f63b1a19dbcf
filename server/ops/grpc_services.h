/* What a daemon serves, for gRPC's health and reflection services. */
#pragma once

#include "common/protocol/grpc/standard_methods.h"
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
void directory_reflect(struct directory *directory, struct rpc_call *call,
                       const ProtobufCMessage *request);

/* For a method table whose context is an `owner` with a field `directory`. */
#define DIRECTORY_HANDLER(owner, name)                                                             \
    static void name(void *context, struct rpc_call *call, const ProtobufCMessage *request)        \
    {                                                                                              \
        directory_##name(((const owner *)context)->directory, call, request);                      \
    }
/* clang-format off */
#define DIRECTORY_HANDLERS(owner)                                                                  \
    DIRECTORY_HANDLER(owner, check_health)                                                         \
    DIRECTORY_HANDLER(owner, watch_health)                                                         \
    DIRECTORY_HANDLER(owner, reflect)
#define DIRECTORY_ROUTES(kinds)                                                                    \
    {&method_health_check, kinds, check_health},                                                   \
    {&method_health_watch, kinds, watch_health},                                                   \
    {&method_reflection, kinds, reflect},                                                          \
    {&method_reflection_alpha, kinds, reflect}
/* clang-format on */
