/* Ten times the size must cost about ten times the work. Work is the number of basic blocks that
 * run, which the compiler counts for us, so the result does not depend on the machine's load. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/p2p/unexpected_messages.h"
#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/groups/complete_group.h"
#include "server/scheduler/core/groups/complete_instance.h"
#include "server/scheduler/core/launchers/launch.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/launchers/process_report.h"
#include "server/scheduler/core/membership/abort.h"
#include "server/scheduler/core/membership/finish.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/core/services/values.h"
#include "server/scheduler/core/status/listing.h"
#include "tests/support/unit.h"

enum {
    SMALL = 300,
    LARGE = 10 * SMALL,
    MOST_RATIO = 16, /* A balanced tree is 1.4 times as deep. */
    REQUESTS_PER_MS = 20
};

static uint64_t blocks;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the compiler's name. */
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void)
{
    blocks++;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const struct identity anyone = {.kind = IDENTITY_UNCHECKED};
static struct scheduler *scheduler;
static struct node *nodes[LARGE];
static struct launcher *launchers[LARGE];
static uint64_t communicator_id;
static muster_error error;
static int64_t policy;

struct name {
    char text[24];
};

static struct name name_of(const char *before, int number, const char *after)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s%d%s", before, number, after);
    return name;
}

#define NAME(number) name_of("", number, "").text

static void fill(void *context UNUSED, uint8_t *bytes, size_t size)
{
    static uint64_t seed;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)unit_random(&seed, 256);
}

static void on_formed(void *context UNUSED, void *caller UNUSED, const struct member *member)
{
    communicator_id = member->generation->communicator_id;
}

#define IGNORE(name, ...)                                                                          \
    static void name(void *context UNUSED, __VA_ARGS__)                                            \
    {                                                                                              \
    }
IGNORE(on_record, const struct record *record UNUSED)
IGNORE(on_finished, void *caller UNUSED, const struct node *node UNUSED, bool have_all UNUSED)
IGNORE(on_ended, void *caller UNUSED, const muster_error *why UNUSED)
IGNORE(on_resolved, void *caller UNUSED, const struct instance *instance UNUSED)
IGNORE(on_passed, void *caller UNUSED)
IGNORE(on_placed, void *caller UNUSED, const struct launcher *launcher UNUSED)
IGNORE(on_waiting, void *caller UNUSED, const char *why UNUSED)

static void pass_time(int64_t duration_ms)
{
    const int64_t end_ms = scheduler_now_ms(scheduler) + duration_ms;
    while (scheduler_next_due_ms(scheduler) < end_ms)
        scheduler_advance(scheduler, scheduler_next_due_ms(scheduler));
    scheduler_advance(scheduler, end_ms);
}

/* Advances the scheduler as the service does around every request. */
static void expect(muster_status status, muster_status expected)
{
    static int requests;
    if (status != expected)
        printf("%s\n", error.message);
    REQUIRE(status == expected);
    pass_time(++requests % REQUESTS_PER_MS == 0);
}

static struct registration registration_of(const char *node_id, const char *launcher_id, int size)
{
    return (struct registration){.identity = &anyone,
                                 .job = "job",
                                 .run_id = "",
                                 .node_id = node_id,
                                 .incarnation = "",
                                 .settings = {.workers = size,
                                              .servers = UNSTATED,
                                              .on_failure = policy,
                                              .node_timeout_ms = 3600000,
                                              .settle_time_ms = UNSTATED},
                                 .locality = "",
                                 .address = "",
                                 .fingerprint = "",
                                 .version = "",
                                 .launcher_id = launcher_id};
}

static void join(int index, const char *launcher_id, const char *incarnation, int size)
{
    const struct name id = name_of("host", index, "-0");
    struct registration request = registration_of(id.text, launcher_id, size);
    request.incarnation = incarnation;
    expect(scheduler_register(scheduler, &request, &nodes[index], &error), MUSTER_OK);
}

static void join_all(int size)
{
    for (int i = 0; i < size; i++)
        join(i, "", "", size);
}

static muster_status ask(struct node *node, const char *key, int size, const char *request_id,
                         int rank)
{
    const struct group_request request = {.key = key,
                                          .size = size,
                                          .request_id = request_id,
                                          .max_wait_ms = 60000,
                                          .has_rank = rank >= 0,
                                          .placement.rank = rank};
    struct waiter *waiter;
    return scheduler_complete_group(node, &request, node, &waiter, &error);
}

static void form_world(int size)
{
    join_all(size);
    for (int i = 0; i < size; i++)
        expect(ask(nodes[i], "", 0, "first", -1), MUSTER_OK);
}

static muster_status resolve(struct node *node, const char *key)
{
    const struct instance_request request = {
        communicator_id, 0, key, {{"barrier"}}, .max_wait_ms = 60000};
    struct waiter *waiter;
    return scheduler_complete_instance(node, &request, node, &waiter, &error);
}

static void finish(struct node *node)
{
    struct waiter *waiter;
    expect(scheduler_finish(node, 60000, node, &waiter, &error), MUSTER_OK);
}

static void meet(struct node *node, const char *name)
{
    struct waiter *waiter;
    expect(scheduler_barrier(&(struct requester){node->run, node, "", 60000}, name, 0, 0, node,
                             &waiter, &error),
           MUSTER_OK);
}

static void list_keys(int size)
{
    join_all(1);
    const struct requester requester = {nodes[0]->run, nodes[0], ""};
    for (int i = 0; i < size; i++)
        expect(scheduler_set_value(&requester, NAME(i), (struct byte_string){0}, &error),
               MUSTER_OK);
    const struct entry *page[4];
    const char *next = "";
    size_t count = 0;
    do {
        count += table_list(&requester.run->values, "", next, page, COUNT_OF(page), &next);
    } while (next[0] != '\0');
    CHECK_NUMBER(count, size);
    CHECK_NUMBER(table_list(&requester.run->values, "299", "", page, COUNT_OF(page), &next),
                 size == SMALL ? 1 : 4);
}

static void set_messages_aside(int size)
{
    static struct unexpected_message messages[LARGE];
    struct unexpected_messages set = {0};
    for (int i = 0; i < size; i++) {
        messages[i].header.root = i / 2;
        REQUIRE(unexpected_messages_add(&set, &messages[i]));
    }
    for (int i = size - 1; i >= 0; i--)
        REQUIRE(unexpected_messages_take(&set, i / 2) == &messages[i ^ 1]);
    CHECK(unexpected_messages_take_any(&set) == NULL);
}

static void run_a_job(int size)
{
    form_world(size);
    for (int i = 0; i < size; i++)
        expect(ask(nodes[i], "split", size, "", size - 1 - i), MUSTER_OK);
    for (int i = 0; i < size; i++)
        meet(nodes[i], "all");
    for (int i = 0; i < size; i++)
        finish(nodes[i]);
    CHECK_NUMBER(nodes[0]->run->state, RUN_FINISHED);
}

static void ask_after_the_last_rank_has_finished(int size)
{
    form_world(size);
    finish(nodes[size - 1]);
    for (int i = 0; i < size - 1; i++) {
        expect(ask(nodes[i], "", 0, "again", -1), MUSTER_ABORTED);
        expect(resolve(nodes[i], "late"), MUSTER_ABORTED);
    }
}

static void time_out_together(int size)
{
    form_world(size);
    for (int i = 1; i < size; i++)
        expect(resolve(nodes[i], "lacks one"), MUSTER_OK);
    pass_time(61000);
    const struct abort_request request = {communicator_id, "", .reason = MUSTER_REASON_TIMEOUT};
    const struct cause *first;
    for (int i = 1; i < size; i++)
        expect(scheduler_abort(nodes[i], &request, &first, &error), MUSTER_OK);
}

static void leave_a_group_with_many_instances(int size)
{
    form_world(size);
    for (int i = 0; i < size; i++)
        expect(resolve(nodes[i], NAME(i)), MUSTER_OK);
    for (int i = 0; i < size; i++)
        scheduler_leave_group(nodes[i], "", "first", 0, NULL);
}

static void recover_beside_a_barrier(int size)
{
    policy = POLICY_WAIT;
    form_world(size);
    join(size - 1, "", "second", size);
    meet(nodes[0], "stuck");
    for (int i = 1; i < size; i++)
        expect(ask(nodes[i], "", 0, "second", -1), MUSTER_OK);
    CHECK_NUMBER(nodes[0]->waiters.count, 0);
}

static void reuse_the_last_free_group_key(int size)
{
    enum {
        NODES = 64
    };
    join_all(NODES);
    for (int i = 0; i < LIMIT_RUN_GROUPS - 1; i++)
        expect(ask(nodes[1 + i % (NODES - 1)], NAME(i), 1, "", -1), MUSTER_OK);
    blocks = 0;
    for (int i = 0; i < size; i++) {
        expect(ask(nodes[0], NAME(-1 - i), 1, "", -1), MUSTER_OK);
        scheduler_leave_group(nodes[0], NAME(-1 - i), "", 0, NULL);
    }
    CHECK(blocks / (uint64_t)size < LIMIT_RUN_GROUPS / 4);
}

static void launch(int index, int size)
{
    const struct name prefix = name_of("host", index, "");
    const struct name id = name_of("", index, "");
    const struct launch_request request = {.registration =
                                               registration_of(prefix.text, id.text, size),
                                           .process_count = 1,
                                           .host_number = index,
                                           .master_address = ""};
    expect(scheduler_launch(scheduler, &request, NULL, &launchers[index], &error), MUSTER_OK);
}

static void report(int index, struct process_report stated)
{
    const struct name id = name_of("", index, "");
    stated.identity = &anyone;
    stated.job = "job";
    stated.launcher_id = id.text;
    expect(scheduler_report_processes(scheduler, &stated, &error), MUSTER_OK);
}

static void read_status(const char *prefix, size_t first, struct node_list *page)
{
    struct run_waits waits;
    REQUIRE(run_list_nodes(nodes[0]->run, prefix, first, page));
    run_find_waits(nodes[0]->run, &waits);
    expect(MUSTER_OK, MUSTER_OK);
}

static void reconnect(int index, int size)
{
    const struct launcher_placement placement = launchers[index]->placement;
    const struct name prefix = name_of("host", index, "");
    const struct name id = name_of("", index, "");
    scheduler_close_launcher(launchers[index]);
    const struct launch_request request = {.registration =
                                               registration_of(prefix.text, id.text, size),
                                           .process_count = 1,
                                           .host_number = index,
                                           .master_address = "",
                                           .placement = &placement,
                                           .ranks = &index,
                                           .rank_count = 1};
    expect(scheduler_launch(scheduler, &request, NULL, &launchers[index], &error), MUSTER_OK);
}

static void run_a_job_of_launchers(int size)
{
    policy = POLICY_SHRINK;
    for (int i = 0; i < size; i++)
        launch(i, size);
    pass_time(100);
    struct node_list page;
    for (int i = 0; i < size; i++) {
        CHECK_NUMBER(launchers[i]->processes[0].rank, i);
        join(i, name_of("", i, ".0").text, "", size);
        read_status(name_of("host", i, "-").text, 0, &page);
        CHECK(page.count == 1 && page.nodes[0] == nodes[i]);
    }
    report(0, (struct process_report){.is_suspended = true});
    for (int i = size - 1; i >= 0; i--)
        report(i, (struct process_report){0});
    for (int i = 0; i < size; i++)
        reconnect(i, size);
    for (int i = 0; i < size; i++) {
        const struct name id = name_of("host", i, "-0");
        finish(nodes[i]);
        report(i, (struct process_report){.processes =
                                              &(struct process_status){id.text, .has_ended = true},
                                          .process_count = 1,
                                          .is_final = true});
    }
    CHECK_NUMBER(nodes[0]->run->state, RUN_FINISHED);
}

/* Every node reads one page, as if all listed their colleagues at once. */
static void page_through_the_nodes(int size)
{
    join_all(size);
    struct node_list page;
    for (int i = 0; i < size; i++) {
        const int first = i % (size - LIMIT_PAGE_ITEMS + 1);
        read_status("", (size_t)first, &page);
        CHECK(page.nodes[0] == nodes[first] && page.has_more == (first + LIMIT_PAGE_ITEMS < size));
    }
}

static uint64_t measure(void (*work)(int size), int size)
{
    scheduler = scheduler_new(&(struct scheduler_effects){.random = fill,
                                                          .record = on_record,
                                                          .group_formed = on_formed,
                                                          .finished = on_finished,
                                                          .ended = on_ended,
                                                          .instance_resolved = on_resolved,
                                                          .passed = on_passed,
                                                          .placed = on_placed,
                                                          .still_waiting = on_waiting});
    REQUIRE(scheduler != NULL);
    policy = POLICY_ABORT;
    blocks = 0;
    work(size);
    const uint64_t counted = blocks;
    scheduler_free(scheduler);
    return counted;
}

static void work_grows_with_the_size_and_no_faster(void)
{
#define WORK(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }
    static const struct {
        const char *name;
        void (*run)(int size);
    } works[] = {WORK(list_keys),
                 WORK(set_messages_aside),
                 WORK(run_a_job),
                 WORK(ask_after_the_last_rank_has_finished),
                 WORK(time_out_together),
                 WORK(leave_a_group_with_many_instances),
                 WORK(recover_beside_a_barrier),
                 WORK(run_a_job_of_launchers),
                 WORK(page_through_the_nodes)};
    for (size_t i = 0; i < COUNT_OF(works); i++) {
        const uint64_t small = measure(works[i].run, SMALL);
        const uint64_t large = measure(works[i].run, LARGE);
        printf("\n    %s: %.1f times the work", works[i].name, (double)large / (double)small);
        CHECK(large <= MOST_RATIO * small);
    }
}

static void a_new_group_key_does_not_look_at_those_in_use(void)
{
    measure(reuse_the_last_free_group_key, SMALL);
}

UNIT_MAIN(CASE(work_grows_with_the_size_and_no_faster),
          CASE(a_new_group_key_does_not_look_at_those_in_use))
