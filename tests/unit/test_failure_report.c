/* How a mesh settles on the cause of its failure. The node has a real control thread, and its
 * scheduler is a loopback socket that never answers. The tests bring verdicts by hand. */
#include <poll.h>

#include "client/mesh/mesh_calls.h"
#include "client/mesh/mesh_failure.h"
#include "client/mesh/mesh_observer.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "tests/support/caller.h"
#include "tests/support/unit.h"

enum {
    SIZE = 3
};

static struct caller scheduler;
static int listener;
static muster_node node;
static struct mesh mesh;
static struct peer peers[LANE_COUNT * SIZE];

static void attach(void *context UNUSED)
{
    struct event_base *loop = control_loop(node.control);
    node.loop.channel = rpc_channel_new(
        loop, &(struct rpc_channel_options){.target = scheduler.address, .silent_host_ms = 60000});
    mesh.cause_timer = evtimer_new(loop, mesh_on_cause_timer, &mesh);
    mesh_observe_node(&mesh);
}

static void detach(void *context UNUSED)
{
    rpc_channel_free(node.loop.channel);
    loop_event_free(mesh.cause_timer);
}

/* Makes rank 0 of a group whose nodes are a, b and c. */
static void set_up(void)
{
    static const char *const names[SIZE] = {"a", "b", "c"};
    listener = caller_init(&scheduler);
    node = (muster_node){.id = "a"};
    mesh = (struct mesh){.node = &node,
                         .size = SIZE,
                         .peers = peers,
                         .wakeups = {descriptor_wakeup_new(), descriptor_wakeup_new()}};
    for (int32_t i = 0; i < LANE_COUNT * SIZE; i++)
        peers[i] = (struct peer){.mesh = &mesh, .rank = i % SIZE, .node_id = names[i % SIZE]};
    REQUIRE(control_new(&node.control, NULL) == MUSTER_OK);
    control_run(node.control, attach, NULL);
    REQUIRE(node.loop.channel != NULL && mesh.cause_timer != NULL);
}

static void tear_down(void)
{
    control_run(node.control, detach, NULL);
    control_free(node.control);
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++)
        descriptor_close(mesh.wakeups[traffic]);
    descriptor_close(listener);
    caller_fini(&scheduler);
}

static muster_error loss_of(int32_t rank)
{
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, rank, "rank %d was lost", rank);
    return error;
}

static void report(enum failure_origin origin, int32_t rank)
{
    const muster_error error = loss_of(rank);
    mesh_report_failure(&mesh, origin, &peers[rank], &error);
}

static void bring_verdict(void *error)
{
    mesh.observer.ops->on_verdict(&mesh.observer, error, false);
}

static void bring_departure(void *error)
{
    mesh.observer.ops->on_verdict(&mesh.observer, error, true);
}

static void check_failure(int32_t reason, int32_t rank, const char *part)
{
    mesh_await_reported_failure(&mesh);
    REQUIRE(mesh_has_failed(&mesh));
    CHECK_NUMBER(mesh_failure(&mesh)->reason, reason);
    CHECK_NUMBER(mesh_failure(&mesh)->rank, rank);
    CHECK_CONTAINS(mesh_failure(&mesh)->message, part);
}

static void a_peers_notice_fails_the_mesh_at_once_and_the_first_cause_stays(void)
{
    set_up();
    report(FAILURE_FROM_PEER, 2);
    CHECK(mesh_has_failed(&mesh));
    for (enum traffic traffic = 0; traffic < TRAFFIC_COUNT; traffic++)
        CHECK_NUMBER(poll(&(struct pollfd){mesh_wakeup(&mesh, traffic), POLLIN, 0}, 1, 0), 1);
    report(FAILURE_FROM_PEER, 1);
    report(FAILURE_FOUND_HERE, 1);
    check_failure(MUSTER_REASON_PEER_LOST, 2, "rank 2 was lost");
    tear_down();
}

static void a_cause_found_here_waits_for_the_scheduler_but_not_for_ever(void)
{
    set_up();
    const int64_t started_ms = clock_now_ms();
    report(FAILURE_FOUND_HERE, 1);
    check_failure(MUSTER_REASON_PEER_LOST, 1, "rank 1 was lost");
    CHECK(clock_now_ms() - started_ms >= LIMIT_REPORT_MS / 2);
    tear_down();
}

static void a_closed_link_gives_way_to_the_schedulers_verdict(void)
{
    set_up();
    report(FAILURE_LINK_CLOSED, 1);
    muster_error verdict = loss_of(2);
    control_run(node.control, bring_verdict, &verdict);
    check_failure(MUSTER_REASON_PEER_LOST, 2, "rank 2 was lost");
    tear_down();
}

static void end_wait_for_verdict(void *context UNUSED)
{
    mesh.cause_deadline_ms = clock_now_ms();
    loop_soon(mesh.cause_timer);
}

static void without_a_verdict_the_first_closed_link_is_the_cause(void)
{
    set_up();
    report(FAILURE_LINK_CLOSED, 1);
    report(FAILURE_LINK_CLOSED, 2);
    control_run(node.control, end_wait_for_verdict, NULL);
    check_failure(MUSTER_REASON_LINK_FAILED, 1, "from rank 0 (node a) to rank 1 (node b) failed");
    tear_down();
}

static void hearing_of_its_own_loss_is_an_eviction(void)
{
    set_up();
    report(FAILURE_FROM_PEER, 0);
    check_failure(MUSTER_REASON_EVICTED, 0, "this node was evicted");
    tear_down();
}

static void fail_node(void *context UNUSED)
{
    node.shared.failure = loss_of(7);
    TEXT_COPY(node.shared.failure_node_id, "c");
    node.shared.failure_ends_meshes = true;
    node.shared.has_failed = true;
    mesh.observer.ops->on_node_failure(&mesh.observer);
}

static void the_jobs_failure_is_given_in_the_groups_ranks(void)
{
    set_up();
    control_run(node.control, fail_node, NULL);
    check_failure(MUSTER_REASON_PEER_LOST, 2, "rank 7 was lost; it is rank 2 of this group");
    tear_down();
}

static void a_departure_matters_only_to_a_call_that_needs_the_rank(void)
{
    set_up();
    mesh_report_call(&mesh, TRAFFIC_COLLECTIVES,
                     &(struct waiting_call){.peers = {1}, .peer_count = 1}, false);
    muster_error departure = loss_of(2);
    control_run(node.control, bring_departure, &departure);
    departure = loss_of(1);
    control_run(node.control, bring_departure, &departure);
    control_await(node.control, &mesh.has_failed, &mesh.has_failed, clock_now_ms() + 60000);
    check_failure(MUSTER_REASON_PEER_LOST, 1, "rank 1 was lost");
    tear_down();
}

UNIT_MAIN(CASE(a_peers_notice_fails_the_mesh_at_once_and_the_first_cause_stays),
          CASE(a_cause_found_here_waits_for_the_scheduler_but_not_for_ever),
          CASE(a_closed_link_gives_way_to_the_schedulers_verdict),
          CASE(without_a_verdict_the_first_closed_link_is_the_cause),
          CASE(hearing_of_its_own_loss_is_an_eviction),
          CASE(the_jobs_failure_is_given_in_the_groups_ranks),
          CASE(a_departure_matters_only_to_a_call_that_needs_the_rank))
