#include "common/protocol/grpc/standard_methods.h"

#define HEALTH(name, streams)                                                                      \
    {                                                                                              \
        "/grpc.health.v1.Health/" name, &grpc__health__v1__health_check_request__descriptor,       \
            &grpc__health__v1__health_check_response__descriptor, false, streams                   \
    }

#define REFLECTION(version)                                                                        \
    {                                                                                              \
        "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo",                      \
            &grpc__reflection__v1__server_reflection_request__descriptor,                          \
            &grpc__reflection__v1__server_reflection_response__descriptor, true, true              \
    }

const struct rpc_method method_health_check = HEALTH("Check", false);
const struct rpc_method method_health_watch = HEALTH("Watch", true);
const struct rpc_method method_reflection = REFLECTION("v1");
const struct rpc_method method_reflection_alpha = REFLECTION("v1alpha");
