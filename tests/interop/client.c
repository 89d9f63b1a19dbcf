/* gRPC's interoperability cases on our client. Usage: interop_client ADDRESS TLS_DIR CASE */
#include <string.h>

#include "common/base/clock.h"
#include "tests/interop/methods.h"
#include "tests/support/caller.h"

enum {
    LARGE_IN = 271828,
    LARGE_OUT = 314159
};

static const int32_t sizes_in[] = {27182, 8, 1828, 45904};
static const int32_t sizes_out[] = {31415, 9, 2653, 58979};
static struct caller caller;
static int echoes;

/* A SimpleResponse and a StreamingOutputCallResponse are alike. */
static void check_payload(const struct outcome *outcome, int32_t size)
{
    REQUIRE(outcome->last != NULL);
    const Grpc__Testing__Payload *payload =
        ((const Grpc__Testing__SimpleResponse *)outcome->last)->payload;
    REQUIRE(payload != NULL);
    CHECK_NUMBER(payload->body.len, size);
    CHECK(memcmp(payload->body.data, payload_of(size).body.data, payload->body.len) == 0);
}

static void await_status(struct outcome *outcome, muster_status status, const char *part)
{
    RUN_UNTIL(&caller, outcome->is_done);
    CHECK_FAILS(outcome->error.status, status, &outcome->error, part);
}

static void start_large(struct outcome *outcome, Grpc__Testing__EchoStatus *status)
{
    Grpc__Testing__Payload payload = payload_of(LARGE_IN);
    Grpc__Testing__SimpleRequest request = GRPC__TESTING__SIMPLE_REQUEST__INIT;
    request.response_size = LARGE_OUT;
    request.payload = &payload;
    request.response_status = status;
    caller_start(&caller, &unary_call, &request.base, DEADLINE_NEVER, outcome);
}

static void ping(struct outcome *outcome, size_t turn, Grpc__Testing__EchoStatus *status)
{
    Grpc__Testing__Payload payload = payload_of(sizes_in[turn]);
    Grpc__Testing__ResponseParameters wish = GRPC__TESTING__RESPONSE_PARAMETERS__INIT;
    Grpc__Testing__StreamingOutputCallRequest request =
        GRPC__TESTING__STREAMING_OUTPUT_CALL_REQUEST__INIT;
    wish.size = sizes_out[turn];
    request.payload = &payload;
    request.response_parameters = &(Grpc__Testing__ResponseParameters *){&wish};
    request.n_response_parameters = status == NULL;
    request.response_status = status;
    CHECK_NUMBER(rpc_request_send(outcome->request, &request.base, NULL), MUSTER_OK);
    RUN_UNTIL(&caller, outcome->is_done || outcome->responses > (int)turn);
}

static void empty_unary(void)
{
    const Grpc__Testing__Empty empty = GRPC__TESTING__EMPTY__INIT;
    const struct outcome outcome = caller_call(&caller, &empty_call, &empty.base);
    CHECK(outcome.error.status == MUSTER_OK && outcome.responses == 1);
}

static void large_unary(void)
{
    struct outcome outcome;
    start_large(&outcome, NULL);
    await_status(&outcome, MUSTER_OK, "");
    check_payload(&outcome, LARGE_OUT);
}

static void client_streaming(void)
{
    struct outcome outcome;
    caller_start(&caller, &input_call, NULL, DEADLINE_NEVER, &outcome);
    for (size_t i = 0; i < COUNT_OF(sizes_in); i++) {
        Grpc__Testing__Payload payload = payload_of(sizes_in[i]);
        Grpc__Testing__StreamingInputCallRequest request =
            GRPC__TESTING__STREAMING_INPUT_CALL_REQUEST__INIT;
        request.payload = &payload;
        CHECK_NUMBER(rpc_request_send(outcome.request, &request.base, NULL), MUSTER_OK);
    }
    rpc_request_close(outcome.request);
    await_status(&outcome, MUSTER_OK, "");
    const Grpc__Testing__StreamingInputCallResponse *response = (const void *)outcome.last;
    CHECK(response != NULL && response->aggregated_payload_size == 74922);
}

static void check_in_turn(void *context, const ProtobufCMessage *response)
{
    struct outcome *outcome = context;
    outcome->last = response;
    check_payload(outcome, sizes_out[outcome->responses++ % 4]);
}

static void server_streaming(void)
{
    Grpc__Testing__ResponseParameters wishes[4];
    Grpc__Testing__ResponseParameters *pointers[4];
    Grpc__Testing__StreamingOutputCallRequest request =
        GRPC__TESTING__STREAMING_OUTPUT_CALL_REQUEST__INIT;
    for (size_t i = 0; i < COUNT_OF(wishes); i++) {
        grpc__testing__response_parameters__init(pointers[i] = &wishes[i]);
        wishes[i].size = sizes_out[i];
    }
    request.response_parameters = pointers;
    request.n_response_parameters = COUNT_OF(wishes);
    struct outcome outcome;
    caller.options.received = check_in_turn;
    caller_start(&caller, &output_call, &request.base, DEADLINE_NEVER, &outcome);
    await_status(&outcome, MUSTER_OK, "");
    CHECK_NUMBER(outcome.responses, 4);
}

static void converse(size_t turns)
{
    struct outcome outcome;
    caller_start(&caller, &duplex_call, NULL, DEADLINE_NEVER, &outcome);
    for (size_t turn = 0; turn < turns; turn++) {
        ping(&outcome, turn, NULL);
        REQUIRE(!outcome.is_done);
        check_payload(&outcome, sizes_out[turn]);
    }
    rpc_request_close(outcome.request);
    await_status(&outcome, MUSTER_OK, "");
    CHECK_NUMBER(outcome.responses, turns);
}

static void ping_pong(void)
{
    converse(COUNT_OF(sizes_in));
}

static void empty_stream(void)
{
    converse(0);
}

static void count_echo(void *context UNUSED, const char *name, const char *value, bool is_trailer)
{
    echoes += strcmp(name, is_trailer ? ECHO_TRAILING : ECHO_INITIAL) == 0 &&
              strcmp(value, is_trailer ? "q6ur" : "test_initial_metadata_value") == 0;
}

static void custom_metadata(void)
{
    static const char *const metadata[] = {ECHO_INITIAL, "test_initial_metadata_value",
                                           ECHO_TRAILING, "q6ur", NULL};
    caller.options.metadata = metadata;
    caller.options.header = count_echo;
    large_unary();
    converse(1);
    CHECK_NUMBER(echoes, 4);
}

static void echo_status(char *message, const char *shown)
{
    Grpc__Testing__EchoStatus status = GRPC__TESTING__ECHO_STATUS__INIT;
    struct outcome outcome;
    status.code = MUSTER_UNKNOWN;
    status.message = message;
    start_large(&outcome, &status);
    await_status(&outcome, MUSTER_UNKNOWN, "");
    CHECK_TEXT(outcome.error.message, shown);
    caller_start(&caller, &duplex_call, NULL, DEADLINE_NEVER, &outcome);
    ping(&outcome, 0, &status);
    await_status(&outcome, MUSTER_UNKNOWN, shown);
}

static void status_code_and_message(void)
{
    echo_status("test status message", "test status message");
}

/* The message arrives whole, and is then escaped for terminals as all of our messages are. */
static void special_status_message(void)
{
    echo_status("\t\ntest with whitespace\r\nand Unicode BMP \u263A and non-BMP \U0001F608\t\n",
                "\\x09\\x0atest with whitespace\\x0d\\x0aand Unicode BMP \u263A and non-BMP "
                "\U0001F608\\x09\\x0a");
}

static void call_unknown(const char *path)
{
    const Grpc__Testing__Empty empty = GRPC__TESTING__EMPTY__INIT;
    const struct rpc_method method = {path, empty_call.request, empty_call.response};
    CHECK_NUMBER(caller_call(&caller, &method, &empty.base).error.status, MUSTER_UNIMPLEMENTED);
}

static void unimplemented_method(void)
{
    call_unknown("/grpc.testing.TestService/UnimplementedCall");
}

static void unimplemented_service(void)
{
    call_unknown("/grpc.testing.UnimplementedService/UnimplementedCall");
}

/* A cancelled request reports nothing here. The server must see it, and the connection live on. */
static void cancel(const struct rpc_method *method, bool awaits_response)
{
    struct outcome outcome;
    caller_start(&caller, method, NULL, DEADLINE_NEVER, &outcome);
    if (awaits_response)
        ping(&outcome, 0, NULL);
    empty_unary();
    REQUIRE(!outcome.is_done);
    rpc_request_cancel(outcome.request);
    empty_unary();
    CHECK(!outcome.is_done && outcome.responses == awaits_response);
}

static void cancel_after_begin(void)
{
    cancel(&input_call, false);
}

static void cancel_after_first_response(void)
{
    cancel(&duplex_call, true);
}

static void timeout_on_sleeping_server(void)
{
    struct outcome outcome;
    empty_unary();
    caller_start(&caller, &duplex_call, NULL, clock_now_ms() + 1, &outcome);
    await_status(&outcome, MUSTER_DEADLINE_EXCEEDED, "");
}

/* This case, the next two and large_unary are for a server that misbehaves in HTTP/2. */
static void twice(void)
{
    large_unary();
    large_unary();
}

static void reset(void)
{
    struct outcome outcome;
    start_large(&outcome, NULL);
    await_status(&outcome, MUSTER_INTERNAL, "was reset with NO_ERROR");
}

static void ten_at_once(void)
{
    struct outcome outcomes[10];
    large_unary();
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        start_large(&outcomes[i], NULL);
    for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
        await_status(&outcomes[i], MUSTER_OK, "");
        check_payload(&outcomes[i], LARGE_OUT);
    }
}

int main(int argc, char **argv)
{
    static const struct unit_case cases[] = {CASE(empty_unary),
                                             CASE(large_unary),
                                             CASE(client_streaming),
                                             CASE(server_streaming),
                                             CASE(ping_pong),
                                             CASE(empty_stream),
                                             CASE(custom_metadata),
                                             CASE(status_code_and_message),
                                             CASE(special_status_message),
                                             CASE(unimplemented_method),
                                             CASE(unimplemented_service),
                                             CASE(cancel_after_begin),
                                             CASE(cancel_after_first_response),
                                             CASE(timeout_on_sleeping_server),
                                             CASE(twice),
                                             CASE(reset),
                                             CASE(ten_at_once)};
    REQUIRE(argc == 4);
    struct rpc_channel_options options = {.credentials = credentials_in(argv[2], TLS_CLIENT),
                                          .silent_host_ms = 60000};
    REQUIRE(address_parse(argv[1], ADDRESS_DIAL, &options.target, NULL) == MUSTER_OK);
    const struct unit_case *chosen = cases;
    while (strcmp(chosen->name, argv[3]) != 0)
        REQUIRE(++chosen < cases + COUNT_OF(cases));
    caller_open(&caller, &options);
    const int status = unit_run("interop", chosen, 1);
    caller_fini(&caller);
    credentials_release(options.credentials);
    return status;
}
