/* The standard services that our daemons speak beside their own. */
#pragma once

#include "common/rpc/method.h"
#include "grpc/health/v1/health.pb-c.h"
#include "grpc/reflection/v1/reflection.pb-c.h"

extern const struct rpc_method method_health_check;
extern const struct rpc_method method_health_watch;
extern const struct rpc_method method_reflection;
extern const struct rpc_method method_reflection_alpha;

/* A FileDescriptorSet of every file that has a service, and of their imports. */
extern const uint8_t descriptor_set[];
extern const size_t descriptor_set_size;
