/* What protobuf-c's descriptors leave out about a method. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct rpc_method {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request;
    const ProtobufCMessageDescriptor *response;
    bool streams_requests;
    bool streams_responses;
};
