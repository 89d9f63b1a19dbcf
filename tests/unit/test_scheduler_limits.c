/* The scheduler's bounds, which take too many steps for a transcript. */
#include "tests/unit/scheduler_fixture.h"

#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/groups/complete_instance.h"
#include "server/scheduler/core/launchers/launch.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/log_lines.h"
#include "server/scheduler/core/services/routes.h"
#include "server/scheduler/core/services/values.h"

static void live_jobs_and_their_slots(void)
{
    begin();
    for (int i = 0; i < LIMIT_LIVE_JOBS; i++)
        REQUIRE(join(name_of(i).text, "a", "", 2) != NULL);
    CHECK(join("more", "a", "", 2) == NULL);
    CHECK_CONTAINS(error.message, "limit of 4096 live jobs");
    abort_with(join("0", "b", "", 2), 0);
    CHECK(join("more", "a", "", 2) != NULL);

    begin();
    CHECK(join("huge", "a", "", LIMIT_ROLE_NODES + 1) == NULL);
    for (int i = 0; i < LIMIT_LIVE_NODES / LIMIT_ROLE_NODES; i++)
        CHECK(join(name_of(i).text, "a", "", LIMIT_ROLE_NODES) != NULL);
    CHECK(join("more", "a", "", 1) == NULL && error.status == MUSTER_RESOURCE_EXHAUSTED);
}

static void the_oldest_ended_run_makes_way(void)
{
    struct run *run;
    begin();
    for (int i = 0; i <= LIMIT_ENDED_RUNS; i++)
        abort_with(join(name_of(i).text, "a", "", 1), 0);
    scheduler_advance(scheduler, 0);
    CHECK_NUMBER(scheduler_find_run(scheduler, &anyone, "0", "", &run, NULL), MUSTER_NOT_FOUND);
    CHECK_NUMBER(scheduler_find_run(scheduler, &anyone, "1", "", &run, NULL), MUSTER_OK);
}

static void a_crash_loop_does_not_grow_a_run(void)
{
    begin();
    const struct node *node = NULL;
    for (int i = 0; i < 2 * LIMIT_RETIRED_NODES; i++)
        node = join("job", "a", name_of(i).text, 2);
    REQUIRE(node != NULL);
    CHECK(node->run->nodes.count == 1 && node->run->retired.count == LIMIT_RETIRED_NODES);
}

static void blocked_calls_of_one_node(void)
{
    begin();
    struct node *node = join("job", "a", "", 2);
    for (int i = 0; i < LIMIT_NODE_WAITERS; i++)
        CHECK_NUMBER(ask(node, name_of(i).text, 2, ""), MUSTER_OK);
    CHECK_FAILS(ask(node, "more", 2, ""), MUSTER_RESOURCE_EXHAUSTED, &error, "64 blocked calls");
}

static void generations_and_events_of_one_node(void)
{
    begin();
    struct node *node = join("job", "a", "", 1);
    for (int i = 0; i < LIMIT_NODE_GROUPS + LIMIT_RUN_EVENTS; i++) {
        CHECK_NUMBER(ask(node, "", 0, name_of(i).text), MUSTER_OK);
        abort_with(node, latest_communicator_id);
    }
    CHECK(node->memberships.count == LIMIT_NODE_GROUPS &&
          node->run->event_log.kept.count == LIMIT_RUN_EVENTS);
    CHECK_FAILS(scheduler_watch(node, 0, node, &error), MUSTER_OUT_OF_RANGE, &error,
                "keeps its last 1024");
}

static void keys_of_one_run(void)
{
    enum {
        NODES = LIMIT_RUN_GROUPS / LIMIT_NODE_GROUPS + 1
    };
    struct node *nodes[NODES];
    begin();
    for (int i = 0; i < NODES; i++)
        nodes[i] = join("job", name_of(i).text, "", NODES);
    for (int i = 0; i < LIMIT_RUN_GROUPS; i++)
        REQUIRE(ask(nodes[i % NODES], name_of(i).text, 1, "") == MUSTER_OK);
    CHECK_FAILS(ask(nodes[0], "more", 1, ""), MUSTER_RESOURCE_EXHAUSTED, &error, "16384 groups");
    scheduler_leave_group(nodes[1], "1", "", 0, NULL);
    CHECK_NUMBER(ask(nodes[0], "more", 1, ""), MUSTER_OK);
}

static void on_resolved(void *context UNUSED, void *caller UNUSED,
                        const struct instance *instance UNUSED)
{
}

static void instances_of_one_run_go_with_their_generation(void)
{
    scheduler_free(scheduler);
    scheduler = scheduler_new(&(struct scheduler_effects){
        NULL, fill, on_record, on_formed, on_finished, NULL, on_ended, on_resolved});
    struct node *node = join("job", "a", "", 1);
    CHECK_NUMBER(ask(node, "", 0, ""), MUSTER_OK);
    for (int i = 0; i <= LIMIT_RUN_INSTANCES; i++) {
        const struct name key = name_of(i);
        struct waiter *waiter;
        const struct instance_request request = {
            latest_communicator_id, 0, key.text, {{"barrier"}}, .max_wait_ms = 1000};
        CHECK_FAILS(scheduler_complete_instance(node, &request, node, &waiter, &error),
                    i < LIMIT_RUN_INSTANCES ? MUSTER_OK : MUSTER_RESOURCE_EXHAUSTED, &error,
                    "65536 instances");
    }
    scheduler_leave_group(node, "", "", 0, NULL);
    CHECK_NUMBER(node->run->grouping.instance_count, 0);
}

static void spares(void)
{
    begin();
    policy = POLICY_WAIT;
    for (int i = 0; i <= LIMIT_RUN_SPARES; i++)
        REQUIRE(join("job", name_of(i).text, "", 1) != NULL);
    CHECK(join("job", "more", "", 1) == NULL);
    CHECK_CONTAINS(error.message, "limit of 4096 spares");
}

static void on_passed(void *context UNUSED, void *caller)
{
    ++*(int *)caller;
}

static void changes_do_not_push_out_the_receipt_of_a_barrier(void)
{
    begin();
    scheduler->effects.passed = on_passed;
    struct node *nodes[] = {join("job", "a", "", 2), join("job", "b", "", 2)};
    struct waiter *waiter;
    int passes = 0;
    for (int i = 0; i < 3; i++) {
        REQUIRE(nodes[i % 2] != NULL);
        struct requester requester = {nodes[i % 2]->run, nodes[i % 2], "gate", 1000};
        CHECK_NUMBER(scheduler_barrier(&requester, "gate", 0, 0, &passes, &waiter, &error),
                     MUSTER_OK);
        for (int change = 0; i == 1 && change <= LIMIT_RECEIPTS; change++) {
            const struct name id = name_of(change);
            requester = (struct requester){nodes[0]->run, nodes[0], id.text};
            CHECK_NUMBER(scheduler_log(&requester, "line", &error), MUSTER_OK);
        }
    }
    CHECK_NUMBER(passes, 3);
}

static void receipts_of_one_node(void)
{
    begin();
    struct requester requester = asker_in("job");
    const int requests[] = {1, 0};
    const int64_t sums[] = {2, LIMIT_RECEIPTS + 2};
    int64_t sum;
    for (int i = 0; i <= LIMIT_RECEIPTS + (int)COUNT_OF(requests); i++) {
        const int retry = i - LIMIT_RECEIPTS - 1;
        const struct name id = name_of(retry < 0 ? i : requests[retry]);
        requester.request_id = id.text;
        CHECK_NUMBER(scheduler_add_value(&requester, "n", 1, &sum, &error), MUSTER_OK);
        CHECK_NUMBER(sum, retry < 0 ? i + 1 : sums[retry]);
    }
}

static void lines_keys_and_event_data(void)
{
    static char text[LIMIT_LOG_LINE_BYTES + 2];
    int64_t sequence;
    begin();
    const struct requester requester = asker_in("job");
    memset(text, 'x', LIMIT_LOG_LINE_BYTES + 1);
    CHECK_FAILS(scheduler_log(&requester, text, &error), MUSTER_INVALID_ARGUMENT, &error,
                "limit is 4096");
    for (int i = 0; i < 2000; i++)
        CHECK_NUMBER(scheduler_log(&requester, text + 1, &error), MUSTER_OK);
    CHECK(requester.run->job_log.kept.count > 900 &&
          requester.run->job_log.kept.count < LIMIT_RUN_LOG_BYTES / LIMIT_LOG_LINE_BYTES);

    const char *key = text + LIMIT_LOG_LINE_BYTES - LIMIT_KEY_BYTES;
    CHECK_FAILS(scheduler_register_route(&requester, key, "x", &error), MUSTER_INVALID_ARGUMENT,
                &error, "limit is 1024");
    CHECK_NUMBER(scheduler_register_route(&requester, key + 1, key + 1, &error), MUSTER_OK);
    CHECK_FAILS(scheduler_send_event(
                    &requester, 0,
                    (struct byte_string){(const uint8_t *)text, LIMIT_EVENT_DATA_BYTES + 1},
                    &sequence, &error),
                MUSTER_INVALID_ARGUMENT, &error, "limit is 1024");
}

static muster_status launch(int number, int32_t process_count)
{
    const struct name name = name_of(number);
    const struct launch_request request = {
        .registration = {.identity = &anyone,
                         .job = name.text,
                         .run_id = "",
                         .node_id = name.text,
                         .incarnation = "",
                         .settings = {.workers = LIMIT_ROLE_NODES,
                                      .servers = UNSTATED,
                                      .settle_time_ms = UNSTATED},
                         .locality = "",
                         .address = "",
                         .fingerprint = "",
                         .version = "",
                         .launcher_id = name.text},
        .process_count = process_count,
        .host_number = -1,
        .master_address = ""};
    struct launcher *launcher;
    return scheduler_launch(scheduler, &request, NULL, &launcher, &error);
}

static void launchers_and_their_processes(void)
{
    begin();
    for (int number = 0; number < LIMIT_LAUNCHERS; number++)
        REQUIRE(launch(number, 1) == MUSTER_OK);
    CHECK_FAILS(launch(-1, 1), MUSTER_RESOURCE_EXHAUSTED, &error, "limit of 16384 launchers");

    begin();
    CHECK_FAILS(launch(0, LIMIT_LOCAL_RANKS + 1), MUSTER_INVALID_ARGUMENT, &error, "1 to 4096");
    for (int number = 0; number < LIMIT_LIVE_NODES / 4000; number++)
        REQUIRE(launch(number, 4000) == MUSTER_OK);
    CHECK_FAILS(launch(-1, 1), MUSTER_RESOURCE_EXHAUSTED, &error, "400000 processes");
}

static void names(void)
{
    char name[LIMIT_NAME_BYTES + 2] = "";
    begin();
    memset(name, 'x', LIMIT_NAME_BYTES);
    CHECK(join(name, name, name, 2) != NULL);
    name[LIMIT_NAME_BYTES] = 'x';
    CHECK(join("job", name, "", 2) == NULL);
    CHECK_TEXT(error.message, "nodeId is 129 bytes long; the limit is 128");
    CHECK_NUMBER(scheduler_jobs(scheduler)->count, 1);
    scheduler_free(scheduler);
    scheduler = NULL;
}

UNIT_MAIN(CASE(live_jobs_and_their_slots), CASE(the_oldest_ended_run_makes_way),
          CASE(a_crash_loop_does_not_grow_a_run), CASE(blocked_calls_of_one_node),
          CASE(generations_and_events_of_one_node), CASE(keys_of_one_run),
          CASE(instances_of_one_run_go_with_their_generation), CASE(spares),
          CASE(changes_do_not_push_out_the_receipt_of_a_barrier), CASE(receipts_of_one_node),
          CASE(lines_keys_and_event_data), CASE(launchers_and_their_processes), CASE(names))
