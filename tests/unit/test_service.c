/* Checks that the service sends no answer before the store has committed. */
#include "common/base/clock.h"
#include "common/protocol/scheduler/methods.h"
#include "server/scheduler/rpc/service.h"
#include "tests/support/caller.h"
#include "tests/support/unit.h"

struct counting_store {
    struct store store;
    int staged;
    int committed;
    int commits;
    bool is_full;
};

static void put(struct store *store, const char *key UNUSED, const uint8_t *value UNUSED,
                size_t size UNUSED)
{
    CONTAINER_OF(store, struct counting_store, store)->staged++;
}

static muster_status check_room(struct store *store UNUSED, muster_error *error UNUSED)
{
    return MUSTER_OK;
}

static muster_status load(struct store *store UNUSED, store_visitor *visit UNUSED,
                          void *context UNUSED, muster_error *error UNUSED)
{
    return MUSTER_OK;
}

static muster_status commit(struct store *store, muster_error *error)
{
    struct counting_store *counts = CONTAINER_OF(store, struct counting_store, store);
    counts->commits++;
    if (counts->is_full)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED, "the disk is full");
    counts->committed = counts->staged;
    return MUSTER_OK;
}

static void start_register(struct caller *caller, struct outcome *outcome)
{
    Muster__V1__RegisterRequest request = MUSTER__V1__REGISTER_REQUEST__INIT;
    request.job = "job";
    request.workers = 1000;
    request.node_timeout_ms = 600000;
    caller_start(caller, &method_register, &request.base, DEADLINE_NEVER, outcome);
}

static void records_share_a_write_and_nothing_unstored_is_acknowledged(void)
{
    struct counting_store counts = {{put, NULL, commit, check_room, load}};
    struct caller caller;
    const int listener = caller_init(&caller);
    struct service *service;
    REQUIRE(service_new(caller.loop, &(struct service_options){.store = &counts.store}, &service,
                        NULL) == MUSTER_OK &&
            service_listen(service, listener, NULL, NULL) == MUSTER_OK);

    struct outcome outcomes[50];
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        start_register(&caller, &outcomes[i]);
    RUN_UNTIL(&caller, outcomes[COUNT_OF(outcomes) - 1].is_done);
    CHECK(counts.committed == counts.staged && counts.committed > (int)COUNT_OF(outcomes));
    CHECK(counts.commits < 5);

    REQUIRE(outcomes[0].last != NULL);
    const int commits = counts.commits;
    Muster__V1__HeartbeatRequest heartbeat = MUSTER__V1__HEARTBEAT_REQUEST__INIT;
    heartbeat.lease = ((const Muster__V1__RegisterResponse *)outcomes[0].last)->lease;
    CHECK_NUMBER(caller_call(&caller, &method_heartbeat, &heartbeat.base).error.status, MUSTER_OK);
    CHECK_NUMBER(counts.commits, commits);

    muster_error error;
    counts.is_full = true;
    start_register(&caller, &outcomes[0]);
    RUN_UNTIL(&caller, service_check(service, &error) != MUSTER_OK);
    CHECK_TEXT(error.message, "the disk is full");
    service_free(service);
    RUN_UNTIL(&caller, outcomes[0].is_done);
    CHECK(outcomes[0].responses == 0 && outcomes[0].error.status == MUSTER_UNAVAILABLE);
    caller_fini(&caller);
}

UNIT_MAIN(CASE(records_share_a_write_and_nothing_unstored_is_acknowledged))
