/* A federated replica that stands alone, driven through its queue without a network: applying
 * proposals, restarting, the membership rule, and the stored state. */
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "server/federation/core/replica.h"
#include "server/federation/core/resume.h"
#include "server/federation/core/turn.h"
#include "tests/support/unit.h"

#define PLAN "{\"iterations\": 2, \"clients\": 2, \"update_ratio\": 1}"

static struct replica_options options;
static struct replica *replica;
static struct replica_view view;
static struct federation_state state; /* What the replica last published. */
static muster_error error;            /* Also the last proposal's refusal. */

static void start_replica(void)
{
    options.queue = proposal_queue_new();
    REQUIRE(options.queue != NULL && replica_new(&options, &replica, &error) == MUSTER_OK);
    REQUIRE(replica_resume(replica, NULL, &error) == MUSTER_OK);
}

static void stop_replica(void)
{
    replica_free(replica);
    proposal_queue_free(options.queue);
    replica_view_fini(&view);
    view = (struct replica_view){0};
    federation_state_clear(&state);
}

static void begin(void)
{
    options = (struct replica_options){.state_dir.is_durable = true, .stands_alone = true};
    TEXT_COPY(options.state_dir.directory.text, "/tmp/muster-replica-XXXXXX");
    REQUIRE(mkdtemp(options.state_dir.directory.text) != NULL);
    start_replica();
}

static void end(void)
{
    stop_replica();
    file_remove_tree(options.state_dir.directory.text);
}

/* Returns a draft of a model with a single weight. */
static struct model *model_of(float weight)
{
    struct layout layout = {0};
    struct model *model;
    REQUIRE(layout_init(&layout, 1, "", &error) == MUSTER_OK &&
            layout_add(&layout, "w", "F32", &(uint64_t){1}, 1, &error) == MUSTER_OK &&
            model_draft(&options.state_dir, &layout, true, &model, &error) == MUSTER_OK &&
            model_write_bytes(model, 0, &weight, sizeof weight, &error) == MUSTER_OK);
    layout_fini(&layout);
    return model;
}

static float latest_weight(void)
{
    float weight;
    REQUIRE(model_read_bytes(federation_state_latest(&state)->model, 0, &weight, sizeof weight,
                             &error) == MUSTER_OK);
    return weight;
}

static Muster__V1__Proposal message_of(Muster__V1__Proposal__Kind kind)
{
    Muster__V1__Proposal message = MUSTER__V1__PROPOSAL__INIT;
    message.kind = kind;
    return message;
}

/* Gets the proposal answered, and releases the upload. In safe mode that takes no turn. */
static struct answer propose(Muster__V1__Proposal message, struct model *upload)
{
    struct proposal *proposal = proposal_new(&message, upload, NULL);
    REQUIRE(proposal != NULL);
    model_release(upload);
    proposal_queue_add(options.queue, proposal);
    if (proposal->is_waiting)
        REQUIRE(replica_take_turn(replica, &(int64_t){0}, &error) == MUSTER_OK);

    struct list answered = {0};
    proposal_queue_collect(options.queue, &answered, &view, &state);
    REQUIRE(list_pop(&answered) == proposal);
    const struct answer answer = proposal->answer;
    error = proposal->refusal;
    proposal_free(proposal);
    return answer;
}

static struct answer new_instance(char *plan, char *request_id)
{
    Muster__V1__Proposal message = message_of(PROPOSAL(INSTANCE));
    message.plan = plan;
    message.request_id = request_id;
    message.has_model = true;
    return propose(message, model_of(0));
}

static struct answer start(char *client)
{
    Muster__V1__Proposal message = message_of(PROPOSAL(START));
    message.client = client;
    return propose(message, NULL);
}

static struct answer update(char *client, uint64_t attempt, int64_t samples, float weight)
{
    Muster__V1__Proposal message = message_of(PROPOSAL(UPDATE));
    message.client = client;
    message.attempt = attempt;
    message.samples = samples;
    return propose(message, model_of(weight));
}

/* Begins an instance, and runs an iteration that makes the weight 5. */
static void run_first_iteration(void)
{
    CHECK_NUMBER(new_instance(PLAN, "first").verdict, VERDICT_ACCEPTED);
    CHECK_NUMBER(start("a").verdict, VERDICT_ACCEPTED);
    CHECK_NUMBER(start("b").verdict, VERDICT_ACCEPTED);
    CHECK_NUMBER(start("c").verdict, VERDICT_SURPLUS);
    CHECK(!update("a", 1, 1, 2).is_repeat);
    CHECK(update("a", 1, 1, 100).is_repeat);
    CHECK(latest_weight() == 0);
    CHECK_NUMBER(update("b", 1, 3, 6).verdict, VERDICT_ACCEPTED);
}

static void an_iteration_publishes_the_weighted_mean_and_counts_a_repeat_once(void)
{
    begin();
    CHECK_NUMBER(start("a").verdict, VERDICT_EARLY);
    run_first_iteration();
    CHECK(latest_weight() == 5);
    CHECK_NUMBER(state.progress.iteration, 1);
    CHECK(state.history_count == 1 && state.history[0].has_succeeded &&
          state.history[0].samples == 4);
    end();
}

static void a_refused_or_repeated_instance_changes_nothing(void)
{
    begin();
    propose(message_of(PROPOSAL(ENABLE)), NULL);
    CHECK_CONTAINS(error.message, "there is no instance");
    CHECK(!new_instance(PLAN, "first").is_repeat);
    CHECK(new_instance(PLAN, "first").is_repeat);
    new_instance("{\"iterations\": 0, \"clients\": 2}", "second");
    CHECK_NUMBER(error.status, MUSTER_INVALID_ARGUMENT);
    CHECK_NUMBER(state.progress.instance, 1);
    propose(message_of(PROPOSAL(DISABLE)), NULL);
    CHECK_NUMBER(start("a").verdict, VERDICT_DISABLED);
    end();
}

static void a_suspension_fails_the_attempt_for_its_reason(void)
{
    begin();
    new_instance(PLAN, "first");
    start("a");
    replica_suspend(replica, "a server was lost");
    const struct answer answer = start("b");
    CHECK_NUMBER(answer.verdict, VERDICT_SAFE_MODE);
    CHECK_TEXT(answer.message, "a server was lost");

    REQUIRE(replica_resume(replica, NULL, &error) == MUSTER_OK);
    CHECK_NUMBER(update("a", 1, 1, 2).verdict, VERDICT_LATE);
    REQUIRE(state.history_count == 1);
    CHECK_TEXT(state.history[0].reason, "a server was lost");
    end();
}

static void a_restart_keeps_the_model_and_never_reuses_an_attempt(void)
{
    begin();
    run_first_iteration();
    CHECK_NUMBER(start("a").attempt, 2);
    stop_replica();
    start_replica();
    CHECK_NUMBER(start("a").attempt, 3);
    CHECK(latest_weight() == 5);
    REQUIRE(state.history_count == 2);
    CHECK_CONTAINS(state.history[1].reason, "the server stopped");
    end();
}

static void the_state_survives_encoding_and_damage_is_noticed(void)
{
    static struct federation_state decoded;
    struct buffer text = {0};
    struct buffer again = {0};
    begin();
    run_first_iteration();
    REQUIRE(federation_state_encode(&state, &text, &error) == MUSTER_OK);
    const size_t size = buffer_size(&text);
    REQUIRE(federation_state_decode(text.memory, size, &decoded, &error) == MUSTER_OK);
    REQUIRE(federation_state_encode(&decoded, &again, &error) == MUSTER_OK);
    CHECK(buffer_size(&again) == size && memcmp(text.memory, again.memory, size) == 0);
    CHECK(decoded.lineage == state.lineage && decoded.kept_count == state.kept_count);

    for (size_t i = 0; i < size; i++) {
        text.memory[i] ^= 1;
        CHECK(federation_state_decode(text.memory, size, &decoded, &error) != MUSTER_OK);
        text.memory[i] ^= 1;
    }
    const char later[] = "{\"format\": 3, \"new\": true}";
    CHECK_FAILS(federation_state_decode((const uint8_t *)later, strlen(later), &decoded, &error),
                MUSTER_FAILED_PRECONDITION, &error, "later release");
    buffer_fini(&text);
    buffer_fini(&again);
    end();
}

static void a_term_waits_for_each_member_that_may_have_a_state(void)
{
    static const struct membership members = {
        .term = 7, .count = 3, .servers = {{1, "a"}, {2, "b"}, {3, "c"}}};
    struct present_server present[] = {{1, "a", true}, {2, "renamed", true}, {9, "c", true}};
    CHECK_FAILS(membership_check_present(&members, present, 1, &error), MUSTER_FAILED_PRECONDITION,
                &error, "\"b\" and 1 more");
    CHECK_CONTAINS(error.message, "--recover 7");

    /* A member's node id with another state is not that member, but with an empty disk it is. */
    CHECK_FAILS(membership_check_present(&members, present, 3, &error), MUSTER_FAILED_PRECONDITION,
                &error, "\"c\" may have");
    present[2].has_instance = false;
    CHECK_NUMBER(membership_check_present(&members, present, 3, &error), MUSTER_OK);
}

UNIT_MAIN(CASE(an_iteration_publishes_the_weighted_mean_and_counts_a_repeat_once),
          CASE(a_refused_or_repeated_instance_changes_nothing),
          CASE(a_suspension_fails_the_attempt_for_its_reason),
          CASE(a_restart_keeps_the_model_and_never_reuses_an_attempt),
          CASE(the_state_survives_encoding_and_damage_is_noticed),
          CASE(a_term_waits_for_each_member_that_may_have_a_state))
