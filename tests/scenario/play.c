/* Plays a transcript against the scheduler's state machine, and prints it again with what happened.
 * A test passes if that equals the file. Lines that start with "> TIME VERB WHO" are the input, and
 * "#" starts a comment. WHO is a node's id, with ".N" for another incarnation of it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/config/settings.h"
#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/groups/complete_group.h"
#include "server/scheduler/core/groups/complete_instance.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/lookup.h"
#include "server/scheduler/core/membership/abort.h"
#include "server/scheduler/core/membership/blame.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/finish.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/membership/scale_request.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/status/describe.h"
#include "server/scheduler/core/waiter.h"
#include "tests/scenario/launchers.h"
#include "tests/support/unit.h"
#include "tests/support/words.h"

static struct actor actors[64];
static struct scheduler *scheduler;

static struct actor *find_actor(const char *name)
{
    struct actor *actor = actors;
    while (actor->name[0] != '\0' && strcmp(actor->name, name) != 0)
        REQUIRE(++actor < actors + COUNT_OF(actors));
    TEXT_COPY(actor->name, name);
    return actor;
}

static struct slot *take_slot(struct actor *actor)
{
    struct slot *slot = actor->calls;
    while (slot->is_taken)
        REQUIRE(++slot < actor->calls + COUNT_OF(actor->calls));
    *slot = (struct slot){.actor = actor, .is_taken = true};
    return slot;
}

static int32_t choice_of(const struct words *words, const char *name, enum setting setting)
{
    return words_choice(words, name, setting_rows[setting].choices, 0);
}

struct phrase {
    char text[256];
};

/* In a transcript, a value that has several words joins them with underscores. */
static struct phrase read_phrase(const struct words *words, const char *name)
{
    struct phrase phrase;
    TEXT_COPY(phrase.text, words_text(words, name, ""));
    for (char *at = phrase.text; (at = strchr(at, '_')) != NULL;)
        *at = ' ';
    return phrase;
}

static muster_status do_register(struct actor *actor, const struct words *words,
                                 muster_error *error)
{
    char id[32] = "";
    text_append(id, sizeof id, "%.*s", (int)strcspn(actor->name, "."), actor->name);
    actor->identity = (struct identity){(enum identity_kind)(
        words_choice(words, "kind", identity_kind_names, IDENTITY_NODE + 1) - 1)};
    TEXT_COPY(actor->identity.name, words_text(words, "as", "node"));
    TEXT_COPY(actor->identity.job, words_text(words, "confined", ""));
    TEXT_COPY(actor->job, words_text(words, "job", "j"));
    const struct registration request = {
        .identity = &actor->identity,
        .job = words_text(words, "job", "j"),
        .run_id = words_text(words, "run", ""),
        .node_id = id,
        .incarnation = actor->name + strlen(id),
        .role = choice_of(words, "role", SETTING_ROLE),
        .has_rank = words_text(words, "rank", NULL) != NULL,
        .rank = (int32_t)words_number(words, "rank", 0),
        .settings = {.workers = words_number(words, "workers", 0),
                     .servers = words_number(words, "servers", UNSTATED),
                     .on_failure = choice_of(words, "on_failure", SETTING_ON_FAILURE),
                     .order = choice_of(words, "order", SETTING_ORDER),
                     .transport = choice_of(words, "transport", SETTING_TRANSPORT),
                     .node_timeout_ms = words_number(words, "timeout", 0),
                     .min_workers = words_number(words, "min", 0),
                     .settle_time_ms = words_number(words, "settle", UNSTATED)},
        .join_timeout_ms = words_number(words, "join", 0),
        .locality = words_text(words, "at", ""),
        .address = words_text(words, "address", ""),
        .fingerprint = "",
        .version = "",
        .launcher_id = words_text(words, "by", ""),
        .can_probe = words_text(words, "address", NULL) != NULL};
    if (strcmp(words_at(words, 2), "launch") == 0)
        return play_launch(scheduler, take_slot(actor), &request, words, error);
    struct node *node;
    const muster_status status = scheduler_register(scheduler, &request, &node, error);
    if (status == MUSTER_OK && strcmp(actor->lease, node->lease) == 0)
        printf("%s <- the same lease\n", actor->name);
    if (status == MUSTER_OK)
        TEXT_COPY(actor->lease, node->lease);
    return status;
}

static struct call_report read_call(const struct words *words)
{
    return (struct call_report){
        .communicator_id = (uint64_t)words_number(words, "communicator", 0),
        .sequence = (uint64_t)words_number(words, "call", 0),
        .history = (uint32_t)words_number(words, "history", 0),
        .arguments = {.operation = "allreduce", .count = (uint64_t)words_number(words, "count", 0)},
        .waiting_for = {(int32_t)words_number(words, "awaits", 0)},
        .waiting_count = 1};
}

static void do_heartbeat(const struct actor *actor, struct node *node, const struct words *words)
{
    struct call_report call = read_call(words);
    struct call_verdict verdict;
    const bool recalls = words_number(words, "recalled", 0) != 0;
    if (recalls)
        scheduler_note_recalled_call(node, &call);
    if (scheduler_report_calls(node, &call, call.communicator_id != 0 && !recalls, &verdict) > 0)
        printf("%s <- %s: %s\n", actor->name, verdict.is_departure ? "departure" : "verdict",
               verdict.cause.error.message);
    if (scheduler_take_questions(node, &call, 1) > 0)
        printf("%s <- what was call %" PRIu64 "?\n", actor->name, call.sequence);
    if (node->run->state != RUN_READY)
        printf("%s <- the job is %s\n", actor->name, run_state_name(node->run->state));
    if (run_is_suspended(node->run))
        printf("%s <- the job is suspended\n", actor->name);
}

/* Reads a group request. Its lists look like "ring=1,0" and "links=1:2,7:1", where each link is a
 * device and a strength. */
static struct group_request read_group(const struct words *words)
{
    struct group_request request = {
        .key = words_text(words, "key", ""),
        .size = (int32_t)words_number(words, "size", 0),
        .request_id = words_text(words, "request", ""),
        .timeout_ms = words_number(words, "timeout", 0),
        .max_wait_ms = LIMIT_DURATION_MS,
        .has_device = words_text(words, "device", NULL) != NULL,
        .has_rank = words_text(words, "rank", NULL) != NULL,
        .placement = {.device = (int32_t)words_number(words, "device", 0),
                      .rank = (int32_t)words_number(words, "rank", 0)}};
    struct member_placement *placement = &request.placement;
    request.step = (uint64_t)words_number(words, "step", 0);
    TEXT_COPY(placement->device_type, words_text(words, "type", request.has_device ? "gpu" : ""));
    for (char *at = (char *)words_text(words, "ring", ""); *at != '\0'; at += *at == ',')
        placement->ring_order[placement->ring_size++] = (int32_t)strtol(at, &at, 10);
    for (char *at = (char *)words_text(words, "links", ""); *at != '\0'; at += *at == ',') {
        struct device_link *link = &placement->links[placement->link_count++];
        link->device = (int32_t)strtol(at, &at, 10);
        link->strength = (int32_t)strtol(at + 1, &at, 10);
    }
    return request;
}

static struct instance_request read_instance(const struct words *words)
{
    struct instance_request request = {.communicator_id =
                                           (uint64_t)words_number(words, "communicator", 1),
                                       .device = 0,
                                       .key = words_text(words, "key", ""),
                                       .is_source = words_number(words, "source", 0) != 0,
                                       .timeout_ms = words_number(words, "timeout", 0),
                                       .max_wait_ms = LIMIT_DURATION_MS};
    TEXT_COPY(request.terms.arguments.operation, words_text(words, "operation", "broadcast"));
    TEXT_COPY(request.terms.arguments.algorithm, words_text(words, "by", ""));
    for (char *at = (char *)words_text(words, "shape", ""); *at != '\0'; at += *at == ',')
        request.terms.shape[request.terms.dimensions++] = strtoull(at, &at, 10);
    return request;
}

static muster_status do_blocking(struct actor *actor, struct node *node, const struct words *words,
                                 muster_error *error)
{
    struct slot *slot = take_slot(actor);
    const struct group_request group = read_group(words);
    const struct instance_request instance = read_instance(words);
    muster_status status;
    if (strcmp(words_at(words, 2), "group") == 0)
        status = scheduler_complete_group(node, &group, slot, &slot->waiter, error);
    else if (strcmp(words_at(words, 2), "barrier") == 0)
        status =
            scheduler_barrier(&(struct requester){.run = node->run,
                                                  .node = node,
                                                  .request_id = group.request_id,
                                                  .max_wait_ms = LIMIT_DURATION_MS},
                              group.key, group.size, group.timeout_ms, slot, &slot->waiter, error);
    else if (strcmp(words_at(words, 2), "instance") == 0)
        status = scheduler_complete_instance(node, &instance, slot, &slot->waiter, error);
    else
        status = scheduler_finish(node, words_number(words, "timeout", 30000), slot, &slot->waiter,
                                  error);
    slot->is_taken &= status == MUSTER_OK;
    REQUIRE(slot->is_taken == (slot->waiter != NULL));
    return status;
}

static muster_status do_watch(struct actor *actor, struct node *node, const struct words *words,
                              muster_error *error)
{
    struct slot *slot = take_slot(actor);
    actor->watching = node;
    const muster_status status =
        scheduler_watch(node, (uint64_t)words_number(words, "after", 0), slot, error);
    slot->is_taken &= status == MUSTER_OK;
    return status;
}

static muster_status do_abort(const struct actor *actor, struct node *node,
                              const struct words *words, muster_error *error)
{
    const struct cause *first;
    const struct phrase why = read_phrase(words, "why");
    struct abort_request request = {
        .communicator_id = (uint64_t)words_number(words, "communicator", 0),
        .message = why.text,
        .reason = words_text(words, "link", NULL) != NULL ? MUSTER_REASON_LINK_FAILED : 0,
        .has_rank = words_text(words, "link", NULL) != NULL,
        .rank = (int32_t)words_number(words, "link", 0),
        .key = words_text(words, "key", "")};
    if (words_text(words, "gone", NULL) != NULL) {
        request.reason = MUSTER_REASON_PEER_FINISHED;
        request.has_rank = true;
        request.rank = (int32_t)words_number(words, "gone", 0);
    }
    const muster_status status = scheduler_abort(node, &request, &first, error);
    if (status == MUSTER_OK)
        printf("%s <- first cause: %s\n", actor->name, first->error.message);
    return status;
}

static muster_status do_with_lease(struct actor *actor, const struct words *words,
                                   muster_error *error)
{
    const char *verb = words_at(words, 2);
    struct identity identity = actor->identity;
    TEXT_COPY(identity.name, words_text(words, "as", actor->identity.name));
    struct node *node;
    const muster_status status =
        scheduler_renew_lease(scheduler, actor->lease, &identity, &node, error);
    if (status != MUSTER_OK)
        return status;
    const struct call_report last = read_call(words);
    if (strcmp(verb, "group") == 0 || strcmp(verb, "instance") == 0 ||
        strcmp(verb, "finish") == 0 || strcmp(verb, "barrier") == 0)
        return do_blocking(actor, node, words, error);
    if (strcmp(verb, "watch") == 0)
        return do_watch(actor, node, words, error);
    if (strcmp(verb, "quit") == 0)
        return scheduler_leave(node, error);
    if (strcmp(verb, "abort") == 0)
        return do_abort(actor, node, words, error);
    if (strcmp(verb, "leave") == 0)
        scheduler_leave_group(node, words_text(words, "key", ""), words_text(words, "request", ""),
                              0, last.sequence != 0 ? &last : NULL);
    else if (strcmp(verb, "refused") == 0)
        scheduler_report_refusal(node, words_text(words, "by", ""),
                                 words_text(words, "address", ""));
    else if (strcmp(verb, "fail") == 0)
        scheduler_fail(node, read_phrase(words, "why").text);
    else if (strcmp(verb, "done") == 0)
        scheduler_report_done(node, last.communicator_id);
    else if (strcmp(verb, "heartbeat") == 0)
        do_heartbeat(actor, node, words);
    else
        return error_set(error, MUSTER_UNIMPLEMENTED, "no such verb");
    return MUSTER_OK;
}

/* Closes the node's connection: its blocked calls are withdrawn, and its stream ends. */
static void do_disconnect(struct actor *actor, int64_t now_ms)
{
    for (struct slot *slot = actor->calls; slot < actor->calls + COUNT_OF(actor->calls); slot++) {
        if (slot->is_taken && slot->waiter != NULL)
            scheduler_withdraw(slot->waiter);
        else if (slot->is_taken && slot->launcher != NULL)
            scheduler_close_launcher(slot->launcher);
        else if (slot->is_taken)
            scheduler_unwatch(actor->watching, now_ms);
        slot->is_taken = false;
    }
}

static muster_status do_scale(struct run *run, const struct words *words, muster_error *error)
{
    const char *const named[] = {words_text(words, "remove", NULL)};
    const struct scale_request request = {.sizes = {0, words_number(words, "workers", UNSTATED),
                                                    words_number(words, "servers", UNSTATED)},
                                          .node_ids = named,
                                          .node_count = named[0] != NULL,
                                          .timeout_ms = words_number(words, "timeout", 0)};
    uint64_t sequence;
    return scheduler_scale(run, &request, &sequence, error);
}

static muster_status do_as_operator(const struct words *words, muster_error *error)
{
    const char *verb = words_at(words, 2);
    struct run *run;
    const muster_status status =
        scheduler_find_run(scheduler, &(struct identity){0}, words_at(words, 3), "", &run, error);
    if (status != MUSTER_OK)
        return status;
    if (strcmp(verb, "scale") == 0)
        return do_scale(run, words, error);
    if (strcmp(verb, "cancel") == 0)
        return scheduler_cancel_scaling(run, error);
    if (strcmp(verb, "evict") == 0)
        return scheduler_evict(run, words_at(words, 4), "", error);
    const struct node *awaited[8];
    const size_t count = run_list_awaited(run, awaited, COUNT_OF(awaited));
    printf("status: %s", run_state_name(run->state));
    if (words_number(words, "cause", 0) != 0)
        printf(": %s", run->causes.first.error.message);
    for (size_t i = 0; i < count; i++)
        printf("%s %s", i == 0 ? ", waiting for" : ",", awaited[i]->id);
    const struct description forming = run_describe_forming(run);
    printf("%s%s\n", forming.text[0] != '\0' ? ": " : "", forming.text);
    return MUSTER_OK;
}

static void play(const struct words *words)
{
    const int64_t now_ms = strtoll(words_at(words, 1), NULL, 10);
    const char *verb = words_at(words, 2);
    const char *who = words_at(words, 3);
    /* "wake" means that the scheduler was frozen until now. For any other verb, its timers fire on
     * time first. */
    while (strcmp(verb, "wake") != 0 && scheduler_next_due_ms(scheduler) < now_ms)
        scheduler_advance(scheduler, scheduler_next_due_ms(scheduler));
    scheduler_advance(scheduler, now_ms);

    muster_error error;
    muster_status status = MUSTER_OK;
    if (strcmp(verb, "register") == 0 || strcmp(verb, "launch") == 0)
        status = do_register(find_actor(who), words, &error);
    else if (strcmp(verb, "report") == 0)
        status = play_report(scheduler, find_actor(who), words, &error);
    else if (strcmp(verb, "disconnect") == 0)
        do_disconnect(find_actor(who), now_ms);
    else if (strcmp(verb, "queue") == 0)
        scheduler_note_queue(scheduler, words_number(words, "since", 0));
    else if (strstr("status scale cancel evict", verb) != NULL)
        status = do_as_operator(words, &error);
    else if (strcmp(verb, "tick") != 0 && strcmp(verb, "wake") != 0)
        status = do_with_lease(find_actor(who), words, &error);
    if (status != MUSTER_OK)
        printf("refused, %s: %s\n", error_status_name(status), error.message);
    /* Launchers are answered by a review, which the request has made due at once. */
    if (strstr("launch report disconnect", verb) != NULL)
        scheduler_advance(scheduler, now_ms);
}

int main(void)
{
    scheduler = scheduler_new(&printer_effects);
    REQUIRE(scheduler != NULL);
    char line[1024];
    while (fgets(line, sizeof line, stdin) != NULL) {
        struct words words;
        if (strchr(">#\n", line[0]) != NULL)
            fputs(line, stdout);
        words_split(&words, line);
        if (line[0] == '>')
            play(&words);
    }
    scheduler_free(scheduler);
    return EXIT_SUCCESS;
}
