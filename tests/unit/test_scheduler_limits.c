/* The scheduler's bounds, which take too many steps for a transcript. */
#include <stdio.h>
#include <string.h>

#include "server/scheduler/scheduler.h"
#include "tests/support/unit.h"

static const struct identity anyone = {.kind = IDENTITY_UNCHECKED};
static struct scheduler *scheduler;
static muster_error error;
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
                                         .settings = {workers, UNSTATED},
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
          CASE(instances_of_one_run_go_with_their_generation), CASE(names))
