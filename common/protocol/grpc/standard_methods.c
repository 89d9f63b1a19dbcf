#include "common/protocol/grpc/standard_methods.h"

#define HEALTH(name, streams)                                                                      \
    {                                                                                              \
        .path = "/grpc.health.v1.Health/" name,                                                    \
        .request = &grpc__health__v1__health_check_request__descriptor,                            \
        .response = &grpc__health__v1__health_check_response__descriptor,                          \
        .streams_requests = false, .streams_responses = streams                                    \
    }

#define REFLECTION(version)                                                                        \
    {                                                                                              \
        .path = "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo",              \
        .request = &grpc__reflection__v1__server_reflection_request__descriptor,                   \
        .response = &grpc__reflection__v1__server_reflection_response__descriptor,                 \
        .streams_requests = true, .streams_responses = true                                        \
    }

const struct rpc_method method_health_check = HEALTH("Check", false);
const struct rpc_method method_health_watch = HEALTH("Watch", true);
const struct rpc_method method_reflection = REFLECTION("v1");
const struct rpc_method method_reflection_alpha = REFLECTION("v1alpha");
