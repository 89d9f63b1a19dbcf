/* What both of our sides of the interoperability cases share. */
#pragma once

#include "common/base/text.h"
#include "common/rpc/method.h"
#include "common/trust/credentials.h"
#include "interop/interop.pb-c.h"
#include "tests/support/unit.h"

#define ECHO_INITIAL "x-grpc-test-echo-initial"
#define ECHO_TRAILING "x-grpc-test-echo-trailing-bin"

#define METHOD(variable, name, request, response, ...)                                             \
    static const struct rpc_method variable = {                                                    \
        "/grpc.testing.TestService/" name, &grpc__testing__##request##__descriptor,                \
        &grpc__testing__##response##__descriptor, __VA_ARGS__}

METHOD(empty_call, "EmptyCall", empty, empty, false, false);
METHOD(unary_call, "UnaryCall", simple_request, simple_response, false, false);
METHOD(output_call, "StreamingOutputCall", streaming_output_call_request,
       streaming_output_call_response, false, true);
METHOD(input_call, "StreamingInputCall", streaming_input_call_request,
       streaming_input_call_response, true, false);
METHOD(duplex_call, "FullDuplexCall", streaming_output_call_request, streaming_output_call_response,
       true, true);

static inline Grpc__Testing__Payload payload_of(int32_t size)
{
    static uint8_t zeroes[MIB];
    REQUIRE(size >= 0 && size <= MIB);
    Grpc__Testing__Payload payload = GRPC__TESTING__PAYLOAD__INIT;
    payload.body = (ProtobufCBinaryData){(size_t)size, zeroes};
    return payload;
}

/* Loads credentials, or returns NULL if `directory` is empty. */
static inline struct credentials *credentials_in(const char *directory, enum tls_side side)
{
    struct credentials_source source = {.side = side};
    struct credentials *credentials = NULL;
    TEXT_COPY(source.directory, directory);
    REQUIRE(directory[0] == '\0' || credentials_load(&source, &credentials, NULL) == MUSTER_OK);
    return credentials;
}
