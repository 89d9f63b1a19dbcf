/* The scheduler's bounds, which take too many steps for a transcript. */
#include <stdio.h>
#include <string.h>

#include "server/scheduler/launcher_parts.h"
#include "tests/support/unit.h"

static const struct identity anyone = {.kind = IDENTITY_UNCHECKED};
static struct scheduler *scheduler;
static muster_error error;
static int64_t policy;
static uint64_t latest_communicator_id;

struct name {
    char text[24];
};

static struct name name_of(int number)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%d", number);
    return name;
}

static void fill(void *context UNUSED, uint8_t *bytes, size_t size)
{
    static uint64_t seed;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)unit_random(&seed, 256);
}

static void on_record(void *context UNUSED, const struct record *record UNUSED)
{
}

static void on_formed(void *context UNUSED, void *caller UNUSED, const struct member *member)
{
    latest_communicator_id = member->generation->communicator_id;
}

static void on_finished(void *context UNUSED, void *caller UNUSED, const struct node *node UNUSED,
                        bool have_all_finished UNUSED)
{
}

static void on_ended(void *context UNUSED, void *caller UNUSED, const muster_error *why UNUSED)
{
}

static void begin(void)
{
    policy = POLICY_ABORT;
    scheduler_free(scheduler);
    scheduler = scheduler_new(
        &(struct scheduler_effects){NULL, fill, on_record, on_formed, on_finished, NULL, on_ended});
    REQUIRE(scheduler != NULL);
}

static struct node *join(const char *job, const char *id, const char *incarnation, int64_t workers)
{
    const struct registration request = {&anyone,
                                         job,
                                         "",
                                         id,
                                         incarnation,
                                         .settings = {workers, UNSTATED, policy},
                                         .locality = "",
                                         .address = "",
                                         .fingerprint = "",
                                         .version = "",
                                         .launcher_id = ""};
    struct node *node;
    return scheduler_register(scheduler, &request, &node, &error) == MUSTER_OK ? node : NULL;
}

static muster_status ask(struct node *node, const char *key, int32_t size, const char *request_id)
{
    struct waiter *waiter;
    REQUIRE(node != NULL);
    return scheduler_complete_group(node, &(struct group_request){key, size, request_id, 0, 1000},
                                    node, &waiter, &error);
}

static void abort_with(struct node *node, uint64_t communicator_id)
{
    const struct cause *first;
    REQUIRE(node != NULL && scheduler_abort(node, &(struct abort_request){communicator_id, ""},
                                            &first, &error) == MUSTER_OK);
}

static void live_jobs_and_their_seats(void)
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
          node->run->events.count == LIMIT_RUN_EVENTS);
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
            latest_communicator_id, 0, key.text, {{"barrier"}}, .patience_ms = 1000};
        CHECK_FAILS(scheduler_complete_instance(node, &request, node, &waiter, &error),
                    i < LIMIT_RUN_INSTANCES ? MUSTER_OK : MUSTER_RESOURCE_EXHAUSTED, &error,
                    "65536 instances");
    }
    scheduler_leave_group(node, "", "", 0, NULL);
    CHECK_NUMBER(node->run->instance_count, 0);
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

static struct asker asker_in(const char *job)
{
    struct node *node = join(job, "a", "", 1);
    REQUIRE(node != NULL);
    return (struct asker){node->run, node, ""};
}

static int fill_with_values(const struct asker *asker, size_t size)
{
    static const uint8_t zeroes[LIMIT_VALUE_BYTES];
    int count = 0;
    while (scheduler_set_value(asker, name_of(count).text, (struct bytes){zeroes, size}, &error) ==
           MUSTER_OK)
        count++;
    CHECK_NUMBER(error.status, MUSTER_RESOURCE_EXHAUSTED);
    return count;
}

static void values_of_one_run(void)
{
    int64_t was_present;
    begin();
    const struct asker many = asker_in("many");
    CHECK_NUMBER(fill_with_values(&many, 0), LIMIT_TABLE_ENTRIES);
    CHECK_TEXT(error.message, "job \"many\" is at its limit of 262144 keys, or of 64 MiB in them");
    CHECK_NUMBER(
        scheduler_append_value(&many, "7", (struct bytes){(const uint8_t *)"x", 1}, &error),
        MUSTER_OK);
    CHECK_NUMBER(scheduler_delete_value(&many, "7", &was_present, &error), MUSTER_OK);
    CHECK_NUMBER(scheduler_set_value(&many, "more", (struct bytes){0}, &error), MUSTER_OK);
}

static void values_of_all_runs(void)
{
    enum {
        RUNS = LIMIT_LIVE_KEPT_BYTES / LIMIT_TABLE_BYTES
    };
    struct run *run;
    begin();
    for (int i = 0; i <= RUNS; i++) {
        const struct asker asker = asker_in(name_of(i).text);
        const int count = fill_with_values(&asker, LIMIT_VALUE_BYTES);
        CHECK(i == RUNS || count == LIMIT_TABLE_BYTES / LIMIT_VALUE_BYTES - 1);
    }
    CHECK_CONTAINS(error.message, "limit of 1024 MiB");
    for (int i = 0; i <= LIMIT_ENDED_KEPT_BYTES / LIMIT_TABLE_BYTES; i++)
        abort_with(join(name_of(i).text, "a", "", 1), 0);
    scheduler_advance(scheduler, 0);
    CHECK_NUMBER(scheduler_find_run(scheduler, &anyone, "0", "", &run, NULL), MUSTER_NOT_FOUND);
    CHECK_NUMBER(scheduler_find_run(scheduler, &anyone, "1", "", &run, NULL), MUSTER_OK);
    const struct asker next = asker_in("next");
    CHECK(fill_with_values(&next, LIMIT_VALUE_BYTES) > 100);
}

static muster_status send_event(const struct asker *asker)
{
    static const uint8_t zeroes[LIMIT_EVENT_DATA_BYTES];
    int64_t sequence;
    return scheduler_send_event(asker, 0, (struct bytes){zeroes, sizeof zeroes}, &sequence, &error);
}

static bool is_kept(const char *job, const char *run_id)
{
    struct run *run;
    scheduler_advance(scheduler, 0);
    return scheduler_find_run(scheduler, &anyone, job, run_id, &run, NULL) == MUSTER_OK;
}

static void events_and_nodes_of_ended_runs(void)
{
    enum {
        RUNS = LIMIT_ENDED_KEPT_BYTES /
               (LIMIT_RUN_EVENTS * (LIMIT_EVENT_DATA_BYTES + sizeof(struct event))),
        NODES = LIMIT_ENDED_KEPT_BYTES / sizeof(struct node) / 10
    };
    begin();
    for (int i = 0; i <= RUNS; i++) {
        const struct asker asker = asker_in(name_of(i).text);
        for (int event = 0; event < LIMIT_RUN_EVENTS; event++)
            REQUIRE(send_event(&asker) == MUSTER_OK);
        abort_with(asker.node, 0);
    }
    CHECK(!is_kept("0", "") && is_kept("10", ""));

    for (int i = 0; i < NODES - 1; i++)
        join("large", name_of(i).text, "", NODES);
    abort_with(join("large", "last", "", NODES), 0);
    CHECK(!is_kept(name_of(RUNS / 10).text, "") && is_kept("large", ""));
}

static void runs_that_never_formed_make_way_first(void)
{
    begin();
    abort_with(join("job", "a", "", 1), 0);
    const struct job *job = list_first(scheduler_jobs(scheduler));
    const struct run *formed = list_first(&job->runs);
    for (int i = 0; i < LIMIT_ENDED_RUNS + 10; i++)
        abort_with(join("job", "a", "", 2), 0);
    CHECK(is_kept("job", "") && list_first(&job->runs) == formed);
    CHECK_NUMBER(job->runs.count, LIMIT_ENDED_RUNS);
}

/* The counts stand for other jobs, whose gigabytes would only make this slow. */
static void history_while_the_live_runs_are_at_their_limit(void)
{
    begin();
    policy = POLICY_WAIT;
    const struct asker asker = asker_in("job");
    scheduler->live_bytes += LIMIT_LIVE_KEPT_BYTES - 100 * KIB;
    for (int i = 0; i < 100 && send_event(&asker) == MUSTER_OK; i++)
        continue;
    CHECK_CONTAINS(error.message, "limit of 1024 MiB for the values, routes, logs and events");
    scheduler->live_bytes += MIB;
    const struct run *run = asker.run;
    for (int i = 1; i < 100; i++)
        REQUIRE(join("job", "a", name_of(i).text, 1) != NULL);
    CHECK(run->events.count == LIMIT_HISTORY_SHARE && run->retired.count == LIMIT_HISTORY_SHARE);
}

static void groups_and_blocked_calls_of_all_runs(void)
{
    begin();
    struct node *node = join("job", "a", "", 1);
    scheduler->group_bytes += LIMIT_GROUP_BYTES - 1;
    CHECK_NUMBER(ask(node, "last", 1, ""), MUSTER_OK);
    CHECK_FAILS(ask(node, "more", 1, ""), MUSTER_RESOURCE_EXHAUSTED, &error,
                "1024 MiB for the groups");
    CHECK_NUMBER(ask(node, "", 0, "first"), MUSTER_OK);
    CHECK_NUMBER(ask(node, "", 0, "second"), MUSTER_RESOURCE_EXHAUSTED);
    struct waiter *waiter;
    const struct instance_request request = {latest_communicator_id, 0, "key", {{"barrier"}}};
    CHECK_NUMBER(scheduler_complete_instance(node, &request, node, &waiter, &error),
                 MUSTER_RESOURCE_EXHAUSTED);
    scheduler->group_bytes -= LIMIT_GROUP_BYTES - 1;

    node = join("other", "a", "", 2);
    scheduler->waiter_count += LIMIT_WAITERS;
    for (int i = 0; i < LIMIT_WAITERS_SHARE; i++)
        CHECK_NUMBER(ask(node, name_of(i).text, 2, ""), MUSTER_OK);
    CHECK_FAILS(ask(node, "more", 2, ""), MUSTER_RESOURCE_EXHAUSTED, &error,
                "262144 blocked calls");
    scheduler->waiter_count -= LIMIT_WAITERS;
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
        struct asker asker = {nodes[i % 2]->run, nodes[i % 2], "gate", 1000};
        CHECK_NUMBER(scheduler_barrier(&asker, "gate", 0, 0, &passes, &waiter, &error), MUSTER_OK);
        for (int change = 0; i == 1 && change <= LIMIT_RECEIPTS; change++) {
            const struct name id = name_of(change);
            asker = (struct asker){nodes[0]->run, nodes[0], id.text};
            CHECK_NUMBER(scheduler_log(&asker, "line", &error), MUSTER_OK);
        }
    }
    CHECK_NUMBER(passes, 3);
}

static void receipts_of_one_node(void)
{
    begin();
    struct asker asker = asker_in("job");
    const int requests[] = {1, 0};
    const int64_t sums[] = {2, LIMIT_RECEIPTS + 2};
    int64_t sum;
    for (int i = 0; i <= LIMIT_RECEIPTS + (int)COUNT_OF(requests); i++) {
        const int retry = i - LIMIT_RECEIPTS - 1;
        const struct name id = name_of(retry < 0 ? i : requests[retry]);
        asker.request_id = id.text;
        CHECK_NUMBER(scheduler_add_value(&asker, "n", 1, &sum, &error), MUSTER_OK);
        CHECK_NUMBER(sum, retry < 0 ? i + 1 : sums[retry]);
    }
}

static void lines_keys_and_event_data(void)
{
    static char text[LIMIT_LOG_LINE_BYTES + 2];
    int64_t sequence;
    begin();
    const struct asker asker = asker_in("job");
    memset(text, 'x', LIMIT_LOG_LINE_BYTES + 1);
    CHECK_FAILS(scheduler_log(&asker, text, &error), MUSTER_INVALID_ARGUMENT, &error,
                "limit is 4096");
    for (int i = 0; i < 2000; i++)
        CHECK_NUMBER(scheduler_log(&asker, text + 1, &error), MUSTER_OK);
    CHECK(asker.run->log.count > 900 &&
          asker.run->log.count < LIMIT_RUN_LOG_BYTES / LIMIT_LOG_LINE_BYTES);

    const char *key = text + LIMIT_LOG_LINE_BYTES - LIMIT_KEY_BYTES;
    CHECK_FAILS(scheduler_register_route(&asker, key, "x", &error), MUSTER_INVALID_ARGUMENT, &error,
                "limit is 1024");
    CHECK_NUMBER(scheduler_register_route(&asker, key + 1, key + 1, &error), MUSTER_OK);
    CHECK_FAILS(scheduler_send_event(
                    &asker, 0, (struct bytes){(const uint8_t *)text, LIMIT_EVENT_DATA_BYTES + 1},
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

UNIT_MAIN(CASE(live_jobs_and_their_seats), CASE(the_oldest_ended_run_makes_way),
          CASE(a_crash_loop_does_not_grow_a_run), CASE(blocked_calls_of_one_node),
          CASE(generations_and_events_of_one_node), CASE(keys_of_one_run),
          CASE(instances_of_one_run_go_with_their_generation), CASE(spares),
          CASE(values_of_one_run), CASE(values_of_all_runs), CASE(events_and_nodes_of_ended_runs),
          CASE(runs_that_never_formed_make_way_first),
          CASE(history_while_the_live_runs_are_at_their_limit),
          CASE(groups_and_blocked_calls_of_all_runs),
          CASE(changes_do_not_push_out_the_receipt_of_a_barrier), CASE(receipts_of_one_node),
          CASE(lines_keys_and_event_data), CASE(launchers_and_their_processes), CASE(names))
