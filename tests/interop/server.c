/* gRPC's interoperability service on our server, until standard input ends. It says when a call
 * is cancelled. Usage: interop_server TLS_DIR ["LIMIT=N..."], with the names of struct rpc_limits.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/net/socket.h"
#include "common/rpc/server.h"
#include "tests/interop/methods.h"
#include "tests/support/words.h"

static void on_cancelled(void *context UNUSED, void *total)
{
    free(total);
    puts("cancelled");
    fflush(stdout);
}

/* Gives the call's total of payload bytes. */
static int32_t *begin(struct rpc_call *call)
{
    static const struct rpc_observer observer = {on_cancelled};
    if (rpc_call_item(call) != NULL)
        return rpc_call_item(call);
    const char *initial = rpc_call_find_metadata(call, ECHO_INITIAL);
    const char *trailing = rpc_call_find_metadata(call, ECHO_TRAILING);
    REQUIRE(initial == NULL ||
            rpc_call_add_metadata(call, METADATA_OF_HEADERS, ECHO_INITIAL, initial));
    REQUIRE(trailing == NULL ||
            rpc_call_add_metadata(call, METADATA_OF_TRAILERS, ECHO_TRAILING, trailing));
    int32_t *total = calloc(1, sizeof *total);
    REQUIRE(total != NULL);
    rpc_call_observe(call, &observer, total);
    return total;
}

static void finish(struct rpc_call *call, const Grpc__Testing__EchoStatus *status)
{
    muster_error error = {status != NULL ? status->code : MUSTER_OK, .rank = -1};
    TEXT_COPY(error.message, status != NULL ? status->message : "");
    free(rpc_call_item(call));
    rpc_call_finish(call, error.status != MUSTER_OK ? &error : NULL);
}

static void handle_empty(void *context UNUSED, struct rpc_call *call,
                         const ProtobufCMessage *request)
{
    rpc_call_reply(call, request);
}

static void handle_unary(void *context UNUSED, struct rpc_call *call,
                         const ProtobufCMessage *message)
{
    const Grpc__Testing__SimpleRequest *request = (const void *)message;
    Grpc__Testing__Payload payload = payload_of(request->response_size);
    Grpc__Testing__SimpleResponse response = GRPC__TESTING__SIMPLE_RESPONSE__INIT;
    response.payload = &payload;
    begin(call);
    rpc_call_send(call, &response.base);
    finish(call, request->response_status);
}

static void handle_duplex(void *context UNUSED, struct rpc_call *call,
                          const ProtobufCMessage *message)
{
    const Grpc__Testing__StreamingOutputCallRequest *request = (const void *)message;
    begin(call);
    for (size_t i = 0; request != NULL && i < request->n_response_parameters; i++) {
        Grpc__Testing__Payload payload = payload_of(request->response_parameters[i]->size);
        Grpc__Testing__StreamingOutputCallResponse response =
            GRPC__TESTING__STREAMING_OUTPUT_CALL_RESPONSE__INIT;
        response.payload = &payload;
        rpc_call_send(call, &response.base);
    }
    if (request == NULL || request->response_status != NULL)
        finish(call, request != NULL ? request->response_status : NULL);
}

static void handle_output(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    handle_duplex(context, call, message);
    if (((const Grpc__Testing__StreamingOutputCallRequest *)message)->response_status == NULL)
        finish(call, NULL);
}

static void handle_input(void *context UNUSED, struct rpc_call *call,
                         const ProtobufCMessage *message)
{
    const Grpc__Testing__StreamingInputCallRequest *request = (const void *)message;
    Grpc__Testing__StreamingInputCallResponse response =
        GRPC__TESTING__STREAMING_INPUT_CALL_RESPONSE__INIT;
    int32_t *total = begin(call);
    if (request != NULL) {
        *total += request->payload != NULL ? (int32_t)request->payload->body.len : 0;
        return;
    }
    response.aggregated_payload_size = *total;
    rpc_call_send(call, &response.base);
    finish(call, NULL);
}

static void on_input(int fd UNUSED, short events UNUSED, void *loop)
{
    event_base_loopbreak(loop);
}

int main(int argc, char **argv)
{
    enum {
        NODES = RPC_KIND(IDENTITY_NODE)
    };
    static const struct rpc_route routes[] = {{&empty_call, NODES, handle_empty},
                                              {&unary_call, NODES, handle_unary, true},
                                              {&output_call, NODES, handle_output},
                                              {&input_call, NODES, handle_input},
                                              {&duplex_call, NODES, handle_duplex, true}};
    struct log log = {LOG_LEVEL_INFO};
    struct words words;
    int fd;
    REQUIRE(argc >= 2 && socket_listen(&(struct address){"127.0.0.1"}, &fd, NULL) == MUSTER_OK);
    words_split(&words, argc > 2 ? argv[2] : argv[1]);
    const struct address address = socket_local_address(fd);
    const struct rpc_server_options options = {
        credentials_in(argv[1], TLS_SERVER),
        {(size_t)words_number(&words, "connections", 0),
         (size_t)words_number(&words, "strangers", 0),
         (size_t)words_number(&words, "handshakes", 0), words_number(&words, "handshake_ms", 0),
         words_number(&words, "request_ms", 0), words_number(&words, "stall_ms", 0),
         words_number(&words, "idle_ms", 0), .calls = (size_t)words_number(&words, "calls", 0)},
        &log,
        routes,
        COUNT_OF(routes)};
    struct event_base *loop = loop_new();
    struct rpc_server *server = rpc_server_new(loop, fd, &options);
    REQUIRE(server != NULL &&
            event_base_once(loop, STDIN_FILENO, EV_READ, on_input, loop, NULL) == 0);
    printf("%s\n", address_format(&address).text);
    fflush(stdout);
    event_base_dispatch(loop);
    rpc_server_free(server);
    credentials_release(options.credentials);
    loop_free(loop);
}
