/* Our client against our server, over loopback. The end-to-end tests bring stock clients and TLS.
 */
#include <string.h>

#include "common/base/clock.h"
#include "common/net/socket.h"
#include "common/rpc/server.h"
#include "tests/support/caller.h"
#include "tests/support/unit.h"
#include "unit/testing.pb-c.h"

#define METHOD(name, streams_requests, streams_responses)                                          \
    static const struct rpc_method name = {"/testing.Test/" #name, &testing__parcel__descriptor,   \
                                           &testing__parcel__descriptor, streams_requests,         \
                                           streams_responses}

METHOD(echo, false, false);
METHOD(refuse, false, false);
METHOD(hold, false, false);
METHOD(pour, false, true);
METHOD(flood, false, true);
METHOD(chat, true, true);
METHOD(sip, true, false);
METHOD(unknown, false, false);

static uint8_t filler[LIMIT_REPLY_BYTES];
static struct caller caller;
static struct rpc_server *server;
static struct {
    struct rpc_call *held;
    int held_count;
    int cancelled;
    int left_to_pour;
    int sipped;
} seen;

static Testing__Parcel parcel_of(int count, size_t bytes)
{
    Testing__Parcel parcel = TESTING__PARCEL__INIT;
    parcel.count = count;
    parcel.payload = (ProtobufCBinaryData){bytes, filler};
    return parcel;
}

static const Testing__Parcel *as_parcel(const ProtobufCMessage *message)
{
    REQUIRE(message != NULL);
    return (const Testing__Parcel *)message;
}

static void on_cancelled(void *context UNUSED, void *item UNUSED)
{
    seen.cancelled++;
}

static void pour_more(void *context UNUSED, void *call)
{
    const Testing__Parcel parcel = parcel_of(seen.left_to_pour, 512 * KIB);
    if (seen.left_to_pour-- > 0)
        rpc_call_send(call, &parcel.base);
    else
        rpc_call_finish(call, NULL);
}

static const struct rpc_observer watching = {on_cancelled};
static const struct rpc_observer pouring = {on_cancelled, pour_more};

static void handle_echo(void *context UNUSED, struct rpc_call *call,
                        const ProtobufCMessage *request)
{
    const Testing__Parcel parcel =
        parcel_of((int)as_parcel(request)->payload.len, (size_t)as_parcel(request)->count);
    rpc_call_reply(call, &parcel.base);
}

static void handle_refuse(void *context UNUSED, struct rpc_call *call,
                          const ProtobufCMessage *request)
{
    muster_error error;
    error_blame(&error, as_parcel(request)->count, MUSTER_REASON_PEER_LOST, 3,
                " 100%% \xF0\x9F\x98\x80 gone ");
    rpc_call_finish(call, &error);
}

static void handle_hold(void *context UNUSED, struct rpc_call *call,
                        const ProtobufCMessage *request UNUSED)
{
    seen.held = call;
    seen.held_count++;
    rpc_call_observe(call, &watching, NULL);
}

static void handle_pour(void *context, struct rpc_call *call, const ProtobufCMessage *request)
{
    seen.left_to_pour = as_parcel(request)->count;
    rpc_call_observe(call, &pouring, call);
    pour_more(context, call);
}

static void handle_flood(void *context UNUSED, struct rpc_call *call,
                         const ProtobufCMessage *request UNUSED)
{
    const Testing__Parcel parcel = parcel_of(0, MIB);
    rpc_call_observe(call, &watching, NULL);
    for (int i = 0; i <= LIMIT_UNSENT_BYTES / MIB; i++)
        rpc_call_send(call, &parcel.base);
}

static void handle_chat(void *context UNUSED, struct rpc_call *call,
                        const ProtobufCMessage *request)
{
    rpc_call_observe(call, &watching, NULL);
    if (request != NULL)
        rpc_call_send(call, request);
    else
        rpc_call_finish(call, NULL);
}

static void handle_sip(void *context, struct rpc_call *call, const ProtobufCMessage *request)
{
    const Testing__Parcel total = parcel_of(seen.sipped, 0);
    if (request == NULL) {
        rpc_call_reply(call, &total.base);
    } else if (seen.sipped++ == 0) {
        handle_hold(context, call, request);
        rpc_call_pause(call, true);
    }
}

static void serve(int listener)
{
    static const struct rpc_route routes[] = {
        {&echo, 0, handle_echo}, {&refuse, 0, handle_refuse}, {&hold, 0, handle_hold},
        {&pour, 0, handle_pour}, {&flood, 0, handle_flood},   {&chat, 0, handle_chat},
        {&sip, 0, handle_sip}};
    server = rpc_server_new(
        caller.loop, listener,
        &(struct rpc_server_options){.routes = routes, .route_count = COUNT_OF(routes)});
    REQUIRE(server != NULL);
}

static void begin(void)
{
    memset(&seen, 0, sizeof seen);
    serve(caller_init(&caller));
}

static void end(void)
{
    rpc_server_free(server);
    caller_fini(&caller);
}

static struct outcome call(const struct rpc_method *method, int count, size_t bytes)
{
    const Testing__Parcel parcel = parcel_of(count, bytes);
    return caller_call(&caller, method, &parcel.base);
}

static void start(const struct rpc_method *method, int64_t deadline_ms, struct outcome *outcome)
{
    const Testing__Parcel parcel = parcel_of(0, 0);
    caller_start(&caller, method, &parcel.base, deadline_ms, outcome);
}

#define CHECK_ENDS(outcome, expected, part)                                                        \
    CHECK_FAILS((outcome).error.status, expected, &(outcome).error, part)

static void messages_pass_up_to_their_limits(void)
{
    begin();
    struct outcome outcome = call(&echo, 0, 0);
    CHECK(outcome.error.status == MUSTER_OK && outcome.responses == 1);
    outcome = call(&echo, LIMIT_REPLY_BYTES - 16, LIMIT_REQUEST_BYTES - 16);
    CHECK_NUMBER(as_parcel(outcome.last)->count, LIMIT_REQUEST_BYTES - 16);
    CHECK_NUMBER(as_parcel(outcome.last)->payload.len, LIMIT_REPLY_BYTES - 16);
    outcome = call(&echo, 0, LIMIT_REQUEST_BYTES);
    CHECK_ENDS(outcome, MUSTER_RESOURCE_EXHAUSTED, "limit of 1048576");
    outcome = call(&echo, LIMIT_REPLY_BYTES, 0);
    CHECK_ENDS(outcome, MUSTER_RESOURCE_EXHAUSTED, "limit of 4194304");
    CHECK_NUMBER(call(&echo, 1, 1).error.status, MUSTER_OK);
    end();
}

static void every_status_arrives_with_its_message_and_blame(void)
{
    begin();
    for (muster_status status = 1; status <= MUSTER_UNAUTHENTICATED; status++) {
        const struct outcome outcome = call(&refuse, status, 0);
        CHECK_ENDS(outcome, status, "100% \xF0\x9F\x98\x80 gone");
        CHECK(outcome.error.reason == MUSTER_REASON_PEER_LOST && outcome.error.rank == 3);
    }
    const struct outcome outcome = call(&unknown, 0, 0);
    CHECK_ENDS(outcome, MUSTER_UNIMPLEMENTED, "/testing.Test/unknown");
    end();
}

static void a_deadline_and_a_cancellation_reach_the_handler(void)
{
    begin();
    struct outcome outcome;
    start(&hold, DEADLINE_NEVER, &outcome);
    RUN_UNTIL(&caller, seen.held_count == 1);
    CHECK_NUMBER(rpc_call_deadline_ms(seen.held), DEADLINE_NEVER);
    rpc_request_cancel(outcome.request);
    RUN_UNTIL(&caller, seen.cancelled == 1);
    CHECK(!outcome.is_done);

    start(&hold, clock_now_ms() + 50, &outcome);
    RUN_UNTIL(&caller, outcome.is_done);
    CHECK_ENDS(outcome, MUSTER_DEADLINE_EXCEEDED, "");
    CHECK_NUMBER(call(&echo, 0, 0).error.status, MUSTER_OK);
    CHECK_NUMBER(seen.cancelled, seen.held_count);
    end();
}

static void a_paced_stream_may_exceed_the_queue_but_a_flood_is_cut_off(void)
{
    begin();
    struct outcome outcome = call(&pour, 64, 0);
    CHECK(outcome.error.status == MUSTER_OK && outcome.responses == 64 &&
          as_parcel(outcome.last)->count == 1);
    outcome = call(&pour, 0, 0);
    CHECK(outcome.error.status == MUSTER_OK && outcome.responses == 0);
    outcome = call(&flood, 0, 0);
    CHECK_ENDS(outcome, MUSTER_RESOURCE_EXHAUSTED, "ENHANCE_YOUR_CALM");
    CHECK_NUMBER(seen.cancelled, 1);
    end();
}

static void both_sides_stream_in_turn(void)
{
    begin();
    struct outcome outcome;
    caller_start(&caller, &chat, NULL, DEADLINE_NEVER, &outcome);
    for (int turn = 1; turn <= 5; turn++) {
        const Testing__Parcel parcel = parcel_of(turn, 31415 * (size_t)turn);
        CHECK_NUMBER(rpc_request_send(outcome.request, &parcel.base, NULL), MUSTER_OK);
        RUN_UNTIL(&caller, outcome.responses == turn);
        CHECK_NUMBER(as_parcel(outcome.last)->payload.len, 31415 * turn);
    }
    rpc_request_close(outcome.request);
    RUN_UNTIL(&caller, outcome.is_done);
    CHECK_NUMBER(outcome.error.status, MUSTER_OK);
    end();
}

static void a_paused_call_holds_back_its_sender_and_nobody_else(void)
{
    begin();
    struct outcome outcome;
    const Testing__Parcel parcel = parcel_of(0, 256 * KIB);
    muster_error error;
    int sent = 0;
    caller_start(&caller, &sip, NULL, DEADLINE_NEVER, &outcome);
    while (rpc_request_send(outcome.request, &parcel.base, &error) == MUSTER_OK)
        sent++;
    CHECK_CONTAINS(error.message, "wait to be sent");
    for (int i = 0; i < 200; i++)
        CHECK_NUMBER(call(&echo, 0, 0).error.status, MUSTER_OK);
    CHECK(seen.sipped == 1 && outcome.drains == 0);

    rpc_call_pause(seen.held, false);
    RUN_UNTIL(&caller, outcome.drains == 1);
    rpc_request_close(outcome.request);
    RUN_UNTIL(&caller, outcome.is_done);
    CHECK_NUMBER(as_parcel(outcome.last)->count, sent);
    end();
}

static void calls_beyond_the_stream_limit_wait_their_turn(void)
{
    static struct outcome outcomes[LIMIT_STREAMS + 1];
    const Testing__Parcel parcel = parcel_of(0, 0);
    begin();
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        start(&hold, DEADLINE_NEVER, &outcomes[i]);
    RUN_UNTIL(&caller, seen.held_count >= LIMIT_STREAMS);
    CHECK_NUMBER(seen.held_count, LIMIT_STREAMS);
    rpc_call_reply(seen.held, &parcel.base);
    RUN_UNTIL(&caller, seen.held_count == LIMIT_STREAMS + 1);
    end();
    CHECK_NUMBER(seen.cancelled, LIMIT_STREAMS);
}

static void the_channel_reconnects_when_the_server_returns(void)
{
    begin();
    struct outcome outcome;
    start(&hold, DEADLINE_NEVER, &outcome);
    RUN_UNTIL(&caller, seen.held_count == 1);
    rpc_server_free(server);
    RUN_UNTIL(&caller, outcome.is_done);
    CHECK_ENDS(outcome, MUSTER_UNAVAILABLE, "lost the scheduler at 127.0.0.1");
    outcome = call(&echo, 0, 0);
    CHECK_ENDS(outcome, MUSTER_UNAVAILABLE, "Connection refused");

    int listener;
    REQUIRE(socket_listen(&caller.address, &listener, NULL) == MUSTER_OK);
    serve(listener);
    CHECK_NUMBER(call(&echo, 0, 0).error.status, MUSTER_OK);
    end();
}

UNIT_MAIN(CASE(messages_pass_up_to_their_limits),
          CASE(every_status_arrives_with_its_message_and_blame),
          CASE(a_deadline_and_a_cancellation_reach_the_handler),
          CASE(a_paced_stream_may_exceed_the_queue_but_a_flood_is_cut_off),
          CASE(both_sides_stream_in_turn),
          CASE(a_paused_call_holds_back_its_sender_and_nobody_else),
          CASE(calls_beyond_the_stream_limit_wait_their_turn),
          CASE(the_channel_reconnects_when_the_server_returns))
