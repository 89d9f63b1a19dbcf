#include "tests/support/caller.h"

#include "common/base/clock.h"
#include "common/net/socket.h"
#include "tests/support/unit.h"

void caller_fini(struct caller *caller)
{
    rpc_channel_free(caller->channel);
    loop_free(caller->loop);
    arena_fini(&caller->arena);
}

static void on_received(void *context, const ProtobufCMessage *response)
{
    struct outcome *outcome = context;
    outcome->last = response;
    outcome->responses++;
}

static void on_drained(void *context)
{
    struct outcome *outcome = context;
    outcome->drains++;
}

static void on_done(void *context, const muster_error *error)
{
    struct outcome *outcome = context;
    CHECK(!outcome->is_done);
    outcome->is_done = true;
    if (error != NULL)
        outcome->error = *error;
}

void caller_open(struct caller *caller, const struct rpc_channel_options *options)
{
    *caller = (struct caller){.loop = loop_new(),
                              .address = options->target,
                              .arena = ARENA_INIT(512 * MIB),
                              .options = {.deadline_ms = 0,
                                          .arena = &caller->arena,
                                          .received = on_received,
                                          .drained = on_drained,
                                          .done = on_done}};
    REQUIRE(caller->loop != NULL);
    caller->channel = rpc_channel_new(caller->loop, options);
    REQUIRE(caller->channel != NULL);
}

int caller_init(struct caller *caller)
{
    int listener;
    REQUIRE(socket_listen(&(struct address){"127.0.0.1"}, &listener, NULL) == MUSTER_OK);
    caller_open(caller, &(struct rpc_channel_options){.target = socket_local_address(listener),
                                                      .silent_host_ms = 60000});
    return listener;
}

void caller_start(struct caller *caller, const struct rpc_method *method,
                  const ProtobufCMessage *message, int64_t deadline_ms, struct outcome *outcome)
{
    *outcome = (struct outcome){0};
    caller->options.deadline_ms = deadline_ms;
    caller->options.context = outcome;
    outcome->request = rpc_request_start(caller->channel, method, message, &caller->options);
    REQUIRE(outcome->request != NULL);
}

struct outcome caller_call(struct caller *caller, const struct rpc_method *method,
                           const ProtobufCMessage *message)
{
    struct outcome outcome;
    caller_start(caller, method, message, DEADLINE_NEVER, &outcome);
    RUN_UNTIL(caller, outcome.is_done);
    return outcome;
}
