/* gRPC's standard health and reflection services, which tell callers what a daemon serves. They run
 * on the daemon's loop. */
#pragma once

#include "common/protocol/grpc/standard_methods.h"
#include "common/rpc/server.h"

/* The routes must outlive the result. Returns NULL if memory ran out. */
struct grpc_services *grpc_services_new(const struct rpc_route *routes, size_t route_count);
void grpc_services_free(struct grpc_services *grpc_services);

/* Tells the callers that watch the daemon's health that it stops serving. Accepts NULL. */
void grpc_services_close(struct grpc_services *grpc_services);

/* Handles Health.Check. */
void grpc_services_check_health(const struct grpc_services *grpc_services, struct rpc_call *call,
                                const ProtobufCMessage *request);

/* Handles Health.Watch. */
void grpc_services_watch_health(struct grpc_services *grpc_services, struct rpc_call *call,
                                const ProtobufCMessage *request);

/* Handles one message of a reflection stream. A NULL request is the end of the stream. */
void grpc_services_reflect(struct grpc_services *grpc_services, struct rpc_call *call,
                           const ProtobufCMessage *request);

/* GRPC_SERVICES_HANDLERS defines the handlers for a method table whose context is an `owner` with a
 * field `grpc_services`. GRPC_SERVICES_ROUTES gives their rows in that table. */
#define GRPC_SERVICES_HANDLER(owner, name)                                                         \
    static void name(void *context, struct rpc_call *call, const ProtobufCMessage *request)        \
    {                                                                                              \
        grpc_services_##name(((const owner *)context)->grpc_services, call, request);              \
    }
/* clang-format off */
#define GRPC_SERVICES_HANDLERS(owner)                                                                  \
    GRPC_SERVICES_HANDLER(owner, check_health)                                                         \
    GRPC_SERVICES_HANDLER(owner, watch_health)                                                         \
    GRPC_SERVICES_HANDLER(owner, reflect)
#define GRPC_SERVICES_ROUTES(kinds)                                                                    \
    {&method_health_check, kinds, check_health},                                                   \
    {&method_health_watch, kinds, watch_health},                                                   \
    {&method_reflection, kinds, reflect},                                                          \
    {&method_reflection_alpha, kinds, reflect}
/* clang-format on */
