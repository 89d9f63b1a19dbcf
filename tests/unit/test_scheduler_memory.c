/* The scheduler's bounds on what runs keep in memory. */
#include "tests/unit/scheduler_fixture.h"

#include "server/scheduler/core/groups/complete_instance.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/values.h"

static int fill_with_values(const struct requester *requester, size_t size)
{
    static const uint8_t zeroes[LIMIT_VALUE_BYTES];
    int count = 0;
    while (scheduler_set_value(requester, name_of(count).text, (struct byte_string){zeroes, size},
                               &error) == MUSTER_OK)
        count++;
    CHECK_NUMBER(error.status, MUSTER_RESOURCE_EXHAUSTED);
    return count;
}

static void values_of_one_run(void)
{
    int64_t was_present;
    begin();
    const struct requester many = asker_in("many");
    CHECK_NUMBER(fill_with_values(&many, 0), LIMIT_TABLE_ENTRIES);
    CHECK_TEXT(error.message, "job \"many\" is at its limit of 262144 keys, or of 64 MiB in them");
    CHECK_NUMBER(
        scheduler_append_value(&many, "7", (struct byte_string){(const uint8_t *)"x", 1}, &error),
        MUSTER_OK);
    CHECK_NUMBER(scheduler_delete_value(&many, "7", &was_present, &error), MUSTER_OK);
    CHECK_NUMBER(scheduler_set_value(&many, "more", (struct byte_string){0}, &error), MUSTER_OK);
}

static void values_of_all_runs(void)
{
    enum {
        RUNS = LIMIT_LIVE_KEPT_BYTES / LIMIT_TABLE_BYTES
    };
    struct run *run;
    begin();
    for (int i = 0; i <= RUNS; i++) {
        const struct requester requester = asker_in(name_of(i).text);
        const int count = fill_with_values(&requester, LIMIT_VALUE_BYTES);
        CHECK(i == RUNS || count == LIMIT_TABLE_BYTES / LIMIT_VALUE_BYTES - 1);
    }
    CHECK_CONTAINS(error.message, "limit of 1024 MiB");
    for (int i = 0; i <= LIMIT_ENDED_KEPT_BYTES / LIMIT_TABLE_BYTES; i++)
        abort_with(join(name_of(i).text, "a", "", 1), 0);
    scheduler_advance(scheduler, 0);
    CHECK_NUMBER(scheduler_find_run(scheduler, &anyone, "0", "", &run, NULL), MUSTER_NOT_FOUND);
    CHECK_NUMBER(scheduler_find_run(scheduler, &anyone, "1", "", &run, NULL), MUSTER_OK);
    const struct requester next = asker_in("next");
    CHECK(fill_with_values(&next, LIMIT_VALUE_BYTES) > 100);
}

static muster_status send_event(const struct requester *requester)
{
    static const uint8_t zeroes[LIMIT_EVENT_DATA_BYTES];
    int64_t sequence;
    return scheduler_send_event(requester, 0, (struct byte_string){zeroes, sizeof zeroes},
                                &sequence, &error);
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
               (LIMIT_RUN_EVENTS * (LIMIT_EVENT_DATA_BYTES + sizeof(struct job_event))),
        NODES = LIMIT_ENDED_KEPT_BYTES / sizeof(struct node) / 10
    };
    begin();
    for (int i = 0; i <= RUNS; i++) {
        const struct requester requester = asker_in(name_of(i).text);
        for (int event = 0; event < LIMIT_RUN_EVENTS; event++)
            REQUIRE(send_event(&requester) == MUSTER_OK);
        abort_with(requester.node, 0);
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

/* The scheduler's counts are set by hand, since other jobs with real gigabytes would only make this
 * slow. */
static void history_while_the_live_runs_are_at_their_limit(void)
{
    begin();
    policy = POLICY_WAIT;
    const struct requester requester = asker_in("job");
    scheduler->live_bytes += LIMIT_LIVE_KEPT_BYTES - 100 * KIB;
    for (int i = 0; i < 100 && send_event(&requester) == MUSTER_OK; i++)
        continue;
    CHECK_CONTAINS(error.message, "limit of 1024 MiB for the values, routes, logs and events");
    scheduler->live_bytes += MIB;
    const struct run *run = requester.run;
    for (int i = 1; i < 100; i++)
        REQUIRE(join("job", "a", name_of(i).text, 1) != NULL);
    CHECK(run->event_log.kept.count == LIMIT_HISTORY_SHARE &&
          run->retired.count == LIMIT_HISTORY_SHARE);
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

UNIT_MAIN(CASE(values_of_one_run), CASE(values_of_all_runs), CASE(events_and_nodes_of_ended_runs),
          CASE(runs_that_never_formed_make_way_first),
          CASE(history_while_the_live_runs_are_at_their_limit),
          CASE(groups_and_blocked_calls_of_all_runs))
