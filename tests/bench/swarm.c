/* Many nodes in one process, each with its own connection, making the calls that the library makes
 * to join and to form the world. They have no data plane.
 *
 * Usage: swarm ADDRESS TLS_DIR COUNT
 * It prints a line of JSON when all have the world, when all have come back after losing their
 * connections, and when its standard input ends. Any refusal ends it with status 1. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/backoff.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/rpc/channel.h"
#include "tests/support/unit.h"

/* Real nodes do not share a core, so no simulated node may wait long for the others to start. */
enum {
    STARTS_PER_TURN = 64,
    RANKS_PER_HOST = 8
};

struct node;

/* One of a node's calls, which is made again for as long as the scheduler is unavailable. */
struct retried_call {
    struct node *node;
    struct event *due;
    void (*start)(struct retried_call *retried_call);
    void (*received)(struct node *node, const void *response);
    void (*done)(struct node *node);
};

struct node {
    struct rpc_channel *channel;
    int index;
    char lease[TOKEN_DIGITS + 1];
    struct retried_call join, watch, beat, form, page;
    int64_t heartbeat_ms;
    int64_t sent_ms;
    uint64_t seen_sequence;
    uint64_t communicator_id;
    char page_token[24];
    bool has_rank;
    bool is_away;
};

static struct {
    struct event_base *loop;
    struct rpc_channel_options target;
    struct event *starter;
    struct node *nodes;
    bool *is_rank_taken;
    int count;
    int started;
    int formed;
    int away;
    int64_t since_ms; /* When the swarm started, or first lost a connection. */
    int64_t slowest_ms;
    uint64_t heartbeats;
} swarm;

static void report(const char *what)
{
    printf("{\"what\":\"%s\",\"ms\":%" PRId64 ",\"heartbeats\":%" PRIu64 ",\"slowestMs\":%" PRId64
           "}\n",
           what, clock_now_ms() - swarm.since_ms, swarm.heartbeats, swarm.slowest_ms);
    fflush(stdout);
    swarm.slowest_ms = 0;
}

static void on_received(void *context, const ProtobufCMessage *response)
{
    const struct retried_call *retried_call = context;
    retried_call->received(retried_call->node, response);
}

static void on_done(void *context, const muster_error *error)
{
    struct retried_call *retried_call = context;
    struct node *node = retried_call->node;
    if (error == NULL) {
        retried_call->done(node);
        return;
    }
    if (error->status != MUSTER_UNAVAILABLE) {
        fprintf(stderr, "node %d: %s\n", node->index, error->message);
        exit(EXIT_FAILURE);
    }
    if (!node->is_away && swarm.formed == swarm.count) {
        node->is_away = true;
        if (swarm.away++ == 0)
            swarm.since_ms = clock_now_ms();
    }
    loop_after(retried_call->due, BACKOFF_FIRST_MS);
}

static void call(struct retried_call *retried_call, const struct rpc_method *method,
                 const ProtobufCMessage *request)
{
    const struct rpc_request_options options = {
        method->streams_responses ? DEADLINE_NEVER : clock_now_ms() + 300000,
        .received = on_received, .done = on_done, .context = retried_call};
    REQUIRE(rpc_request_start(retried_call->node->channel, method, request, &options) != NULL);
}

static void start_join(struct retried_call *retried_call)
{
    const int index = retried_call->node->index;
    char id[32];
    char host[32];
    char address[32];
    char fingerprint[FINGERPRINT_DIGITS + 1];
    uint8_t cores[8] = {0xFF};
    char *features[] = {FEATURE_PROBE, FEATURE_MEMBER_TREE};
    snprintf(id, sizeof id, "trainer-%d", index);
    snprintf(host, sizeof host, "host-%d.example", index / RANKS_PER_HOST);
    snprintf(address, sizeof address, "127.0.0.1:%d", 20000 + index % 40000);
    snprintf(fingerprint, sizeof fingerprint, "%064x", (unsigned)index);
    Muster__V1__RegisterRequest request = MUSTER__V1__REGISTER_REQUEST__INIT;
    request.job = "swarm";
    request.workers = swarm.count;
    request.node_id = request.incarnation = id;
    request.locality = host;
    request.address = address;
    request.fingerprint = fingerprint;
    request.cpu_mask = (ProtobufCBinaryData){sizeof cores, cores};
    request.version = MUSTER_VERSION_TEXT;
    request.features = features;
    request.n_features = COUNT_OF(features);
    call(retried_call, &method_register, &request.base);
}

static void take_lease(struct node *node, const void *message)
{
    const Muster__V1__RegisterResponse *response = message;
    TEXT_COPY(node->lease, response->lease);
    node->heartbeat_ms = response->heartbeat_ms;
    node->seen_sequence = response->last_sequence;
    loop_soon(node->watch.due);
    loop_after(node->beat.due, response->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING
                                   ? node->heartbeat_ms
                                   : 0);
}

static void take_rank(struct node *node)
{
    if (!node->has_rank)
        loop_soon(node->form.due);
    node->has_rank = true;
}

static void start_watch(struct retried_call *retried_call)
{
    Muster__V1__WatchEventsRequest request = MUSTER__V1__WATCH_EVENTS_REQUEST__INIT;
    request.lease = retried_call->node->lease;
    request.after_sequence = retried_call->node->seen_sequence;
    call(retried_call, &method_watch_events, &request.base);
}

static void take_event(struct node *node, const void *message)
{
    const Muster__V1__Event *event = message;
    if (event->type == MUSTER__V1__EVENT_TYPE__EVENT_TYPE_PROBE)
        return;
    if (event->type != MUSTER__V1__EVENT_TYPE__EVENT_TYPE_JOB_READY) {
        fprintf(stderr, "node %d heard: %s\n", node->index, event->message);
        exit(EXIT_FAILURE);
    }
    node->seen_sequence = event->sequence;
    REQUIRE(event->readers_rank_case != 0);
    take_rank(node);
}

static void start_beat(struct retried_call *retried_call)
{
    Muster__V1__HeartbeatRequest request = MUSTER__V1__HEARTBEAT_REQUEST__INIT;
    request.lease = retried_call->node->lease;
    retried_call->node->sent_ms = clock_now_ms();
    call(retried_call, &method_heartbeat, &request.base);
}

static void take_beat(struct node *node, const void *message)
{
    swarm.heartbeats++;
    if (!node->is_away)
        swarm.slowest_ms = MAX(swarm.slowest_ms, clock_now_ms() - node->sent_ms);
    else if (--swarm.away == 0)
        report("back");
    node->is_away = false;
    if (((const Muster__V1__HeartbeatResponse *)message)->rank >= 0)
        take_rank(node);
}

static void beat_later(struct node *node)
{
    loop_at(node->beat.due, node->sent_ms + node->heartbeat_ms);
}

static void start_form(struct retried_call *retried_call)
{
    Muster__V1__CompleteGroupRequest request = MUSTER__V1__COMPLETE_GROUP_REQUEST__INIT;
    request.lease = retried_call->node->lease;
    request.request_id = "1";
    call(retried_call, &method_complete_group, &request.base);
}

static void take_group(struct node *node, const void *message)
{
    const Muster__V1__CompleteGroupResponse *group = message;
    REQUIRE(group->size == swarm.count && group->rank >= 0 && group->rank < swarm.count &&
            !swarm.is_rank_taken[group->rank]);
    swarm.is_rank_taken[group->rank] = true;
    node->communicator_id = group->communicator_id;
    if (group->rank == 0 || group->members_digest[0] == '\0')
        TEXT_COPY(node->page_token, group->next_page_token);
}

static void start_page(struct retried_call *retried_call)
{
    Muster__V1__ListMembersRequest request = MUSTER__V1__LIST_MEMBERS_REQUEST__INIT;
    request.lease = retried_call->node->lease;
    request.communicator_id = retried_call->node->communicator_id;
    request.page_token = retried_call->node->page_token;
    call(retried_call, &method_list_members, &request.base);
}

static void take_page(struct node *node, const void *message)
{
    TEXT_COPY(node->page_token,
              ((const Muster__V1__ListMembersResponse *)message)->next_page_token);
}

static void page_on(struct node *node)
{
    if (node->page_token[0] != '\0')
        loop_soon(node->page.due);
    else if (++swarm.formed == swarm.count)
        report("formed");
}

static void rest(struct node *node UNUSED)
{
}

static void on_due(int fd UNUSED, short events UNUSED, void *context)
{
    struct retried_call *retried_call = context;
    retried_call->start(retried_call);
}

static void start_node(struct node *node, int index)
{
    *node = (struct node){
        rpc_channel_new(swarm.loop, &swarm.target),
        index,
        .join = {node, .start = start_join, take_lease, rest},
        .watch = {node, .start = start_watch, take_event, rest},
        .beat = {node, .start = start_beat, take_beat, beat_later},
        .form = {node, .start = start_form, take_group, page_on},
        .page = {node, .start = start_page, take_page, page_on},
    };
    struct retried_call *retried_calls[] = {&node->join, &node->watch, &node->beat, &node->form,
                                            &node->page};
    for (size_t i = 0; i < COUNT_OF(retried_calls); i++) {
        retried_calls[i]->due = evtimer_new(swarm.loop, on_due, retried_calls[i]);
        REQUIRE(node->channel != NULL && retried_calls[i]->due != NULL);
    }
    start_join(&node->join);
}

static void on_starter(int fd UNUSED, short events UNUSED, void *context UNUSED)
{
    for (int i = 0; i < STARTS_PER_TURN && swarm.started < swarm.count; i++, swarm.started++)
        start_node(&swarm.nodes[swarm.started], swarm.started);
    if (swarm.started < swarm.count)
        loop_after(swarm.starter, 0);
}

static void on_input(int fd UNUSED, short events UNUSED, void *context UNUSED)
{
    report("ended");
    _exit(swarm.formed == swarm.count && swarm.away == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    struct credentials_source source = {.side = TLS_CLIENT};
    struct rlimit files;
    int64_t count;
    muster_error error = {.message = "usage: swarm ADDRESS TLS_DIR COUNT"};
    swarm.target = (struct rpc_channel_options){.kind = IDENTITY_SCHEDULER, .silent_host_ms = 5000};
    if (argc != 4 || !TEXT_COPY(source.directory, argv[2]) ||
        address_parse(argv[1], ADDRESS_DIAL, &swarm.target.target, &error) != MUSTER_OK ||
        credentials_load(&source, &swarm.target.credentials, &error) != MUSTER_OK ||
        parse_integer(argv[3], 1, LIMIT_CONNECTIONS, &count, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max > (rlim_t)count + 256);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    swarm.count = (int)count;
    swarm.nodes = calloc((size_t)count, sizeof *swarm.nodes);
    swarm.is_rank_taken = calloc((size_t)count, sizeof *swarm.is_rank_taken);
    swarm.loop = loop_new();
    REQUIRE(swarm.nodes != NULL && swarm.is_rank_taken != NULL && swarm.loop != NULL);
    swarm.starter = evtimer_new(swarm.loop, on_starter, NULL);
    REQUIRE(swarm.starter != NULL &&
            event_base_once(swarm.loop, STDIN_FILENO, EV_READ, on_input, NULL, NULL) == 0);
    swarm.since_ms = clock_now_ms();
    loop_soon(swarm.starter);
    return event_base_dispatch(swarm.loop);
}
