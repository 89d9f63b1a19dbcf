/* Plays a transcript against the scheduler's state machine, and prints it again with what happened.
 * A test passes if that equals the file. Lines that start with "> TIME VERB WHO" are the input, and
 * "#" starts a comment. WHO is a node's id, with ".N" for another incarnation of it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/config/settings.h"
#include "server/scheduler/scheduler.h"
#include "tests/support/unit.h"
#include "tests/support/words.h"

/* A blocked call, or an event stream. */
struct slot {
    struct actor *actor;
    struct waiter *waiter;
    bool is_taken;
};

struct actor {
    char name[32];
    char lease[TOKEN_DIGITS + 1];
    struct identity identity;
    struct node *watching;
    struct slot calls[12];
};

static struct actor actors[32];
static struct scheduler *scheduler;

static void fill(void *context UNUSED, uint8_t *bytes, size_t size)
{
    static uint64_t seed;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)unit_random(&seed, 256);
}

static void print_run(const struct run *run)
{
    printf("job %s: %s", run->job->name, run_state_name(run->state));
    if (run->state == RUN_FORMING)
        printf(", run %s", strlen(run->id) < 12 ? run->id : "(generated)");
    if (run->state == RUN_FAILED)
        printf(": %s", run->first_cause.error.message);
    if (run->state == RUN_READY)
        printf(", epoch %" PRIu64 ":", run->epoch);
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (run->state == RUN_READY)
            printf(" %s=%s%d", node->id, node->role == ROLE_SERVER ? "s" : "", node->rank);
    }
    printf("\n");
}

static void on_record(void *context UNUSED, const struct record *record)
{
    static const char *const states[] = {[NODE_FINISHED] = "finished",
                                         [NODE_LOST] = "lost",
                                         [NODE_LEAVING] = "leaving",
                                         [NODE_REMOVED] = "removed"};
    const struct node *node = record->item;
    if (record->kind == RECORD_RUN && record->change == RECORD_NEWS)
        print_run(record->run);
    if (record->kind == RECORD_RUN && record->change == RECORD_DROPPED)
        printf("job %s: a run is forgotten\n", record->run->job->name);
    if (record->kind != RECORD_NODE || record->change != RECORD_NEWS)
        return;
    if (node->state == NODE_ACTIVE)
        printf("node %s: takes rank %d\n", node->id, node->rank);
    else if (states[node->state] != NULL)
        printf("node %s: %s\n", node->id, states[node->state]);
}

static const char *answer(struct slot *slot)
{
    REQUIRE(slot->is_taken);
    slot->is_taken = false;
    return slot->actor->name;
}

static void on_formed(void *context UNUSED, void *caller, const struct member *member)
{
    const struct generation *generation = member->generation;
    printf("%s <- rank %d in %s, generation %" PRIu64 ", communicator %" PRIu64 ":", answer(caller),
           member->rank, generation->group->key, generation->number, generation->communicator_id);
    for (int32_t rank = 0; rank < generation->size; rank++)
        printf(generation->device_type[0] != '\0' ? " %s:%d" : " %s",
               generation->members[rank].node->id, generation->members[rank].device);
    printf("\n");
}

static void on_finished(void *context UNUSED, void *caller, const struct node *node,
                        bool have_all_finished)
{
    const char *unheard = node->unheard.error.message;
    printf("%s <- %s finished%s%s\n", answer(caller), have_all_finished ? "all" : "not all",
           unheard[0] != '\0' ? ", but " : "", unheard);
}

static void on_resolved(void *context UNUSED, void *caller, const struct instance *instance)
{
    const struct arguments *arguments = &instance->terms.arguments;
    printf("%s <- %s by %s, from rank %d\n", answer(caller), arguments->operation,
           arguments->algorithm, arguments->root);
}

static void on_pushed(void *context UNUSED, void *caller, const struct event *event)
{
    static const char *const types[] = {
        "",           "job ready", "node lost", "group failed", "workers finished", "job finished",
        "job failed", "probe"};
    const char *about = event->suspect != NULL ? event->suspect->id : event->cause.node_id;
    printf("%s <- event %" PRIu64 ": %s%s%s\n", ((struct slot *)caller)->actor->name,
           event->sequence, types[event->type], about[0] != '\0' ? ", " : "", about);
}

static void on_ended(void *context UNUSED, void *caller, const muster_error *error)
{
    if (error == NULL)
        printf("%s <- end of events\n", answer(caller));
    else
        printf("%s <- %s: %s\n", answer(caller), error_status_name(error->status), error->message);
}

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
    *slot = (struct slot){actor, .is_taken = true};
    return slot;
}

static int32_t choice_of(const struct words *words, const char *name, enum setting setting)
{
    return words_choice(words, name, setting_rows[setting].choices, 0);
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
    const struct registration request = {
        &actor->identity,
        words_text(words, "job", "j"),
        words_text(words, "run", ""),
        id,
        actor->name + strlen(id),
        choice_of(words, "role", SETTING_ROLE),
        words_text(words, "rank", NULL) != NULL,
        (int32_t)words_number(words, "rank", 0),
        {words_number(words, "workers", 0), words_number(words, "servers", UNSTATED),
         choice_of(words, "on_failure", SETTING_ON_FAILURE),
         choice_of(words, "order", SETTING_ORDER), choice_of(words, "transport", SETTING_TRANSPORT),
         words_number(words, "timeout", 0), words_number(words, "min", 0),
         words_number(words, "settle", UNSTATED)},
        words_number(words, "join", 0),
        words_text(words, "at", ""),
        words_text(words, "address", ""),
        "",
        .version = "",
        .launcher_id = "",
        .can_probe = words_text(words, "address", NULL) != NULL};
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
    return (struct call_report){(uint64_t)words_number(words, "communicator", 0),
                                .sequence = (uint64_t)words_number(words, "call", 0),
                                (uint32_t)words_number(words, "history", 0),
                                {"allreduce", .count = (uint64_t)words_number(words, "count", 0)},
                                .waiting_for = {(int32_t)words_number(words, "awaits", 0)},
                                1};
}

static void do_heartbeat(const struct actor *actor, struct node *node, const struct words *words)
{
    struct call_report call = read_call(words);
    struct verdict verdict;
    const bool recalls = words_number(words, "recalled", 0) != 0;
    if (recalls)
        scheduler_recall(node, &call);
    if (scheduler_report_calls(node, &call, call.communicator_id != 0 && !recalls, &verdict) > 0)
        printf("%s <- %s: %s\n", actor->name, verdict.is_departure ? "departure" : "verdict",
               verdict.cause.error.message);
    if (scheduler_take_questions(node, &call, 1) > 0)
        printf("%s <- what was call %" PRIu64 "?\n", actor->name, call.sequence);
    if (node->run->state != RUN_READY)
        printf("%s <- the job is %s\n", actor->name, run_state_name(node->run->state));
}

/* "ring=1,0" and "links=1:2,7:1", where each link is a device and a strength. */
static struct group_request read_group(const struct words *words)
{
    struct group_request request = {
        words_text(words, "key", ""),
        (int32_t)words_number(words, "size", 0),
        words_text(words, "request", ""),
        words_number(words, "timeout", 0),
        LIMIT_DURATION_MS,
        words_text(words, "device", NULL) != NULL,
        words_text(words, "rank", NULL) != NULL,
        {(int32_t)words_number(words, "device", 0), (int32_t)words_number(words, "rank", 0)}};
    struct seating *seating = &request.seating;
    TEXT_COPY(seating->device_type, words_text(words, "type", request.has_device ? "gpu" : ""));
    for (char *at = (char *)words_text(words, "ring", ""); *at != '\0'; at += *at == ',')
        seating->ring_order[seating->ring_size++] = (int32_t)strtol(at, &at, 10);
    for (char *at = (char *)words_text(words, "links", ""); *at != '\0'; at += *at == ',') {
        struct device_link *link = &seating->links[seating->link_count++];
        link->device = (int32_t)strtol(at, &at, 10);
        link->strength = (int32_t)strtol(at + 1, &at, 10);
    }
    return request;
}

static struct instance_request read_instance(const struct words *words)
{
    struct instance_request request = {(uint64_t)words_number(words, "communicator", 1),
                                       0,
                                       words_text(words, "key", ""),
                                       .is_source = words_number(words, "source", 0) != 0,
                                       words_number(words, "timeout", 0),
                                       LIMIT_DURATION_MS};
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
    const struct abort_request request = {(uint64_t)words_number(words, "communicator", 0),
                                          words_text(words, "why", ""),
                                          .key = words_text(words, "key", "")};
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
    const muster_status status = scheduler_hear(scheduler, actor->lease, &identity, &node, error);
    if (status != MUSTER_OK)
        return status;
    const struct call_report last = read_call(words);
    if (strcmp(verb, "group") == 0 || strcmp(verb, "instance") == 0 || strcmp(verb, "finish") == 0)
        return do_blocking(actor, node, words, error);
    if (strcmp(verb, "watch") == 0)
        return do_watch(actor, node, words, error);
    if (strcmp(verb, "abort") == 0)
        return do_abort(actor, node, words, error);
    if (strcmp(verb, "leave") == 0)
        scheduler_leave_group(node, words_text(words, "key", ""), words_text(words, "request", ""),
                              0, last.sequence != 0 ? &last : NULL);
    else if (strcmp(verb, "refused") == 0)
        scheduler_report_refusal(node, words_text(words, "by", ""),
                                 words_text(words, "address", ""));
    else if (strcmp(verb, "heartbeat") == 0)
        do_heartbeat(actor, node, words);
    else
        return error_set(error, MUSTER_UNIMPLEMENTED, "no such verb");
    return MUSTER_OK;
}

/* Its connection closes: blocked calls are withdrawn, and its stream ends. */
static void do_disconnect(struct actor *actor, int64_t now_ms)
{
    for (struct slot *slot = actor->calls; slot < actor->calls + COUNT_OF(actor->calls); slot++) {
        if (slot->is_taken && slot->waiter != NULL)
            scheduler_withdraw(slot->waiter);
        else if (slot->is_taken)
            scheduler_unwatch(actor->watching, now_ms);
        slot->is_taken = false;
    }
}

static muster_status do_status(const char *job, muster_error *error)
{
    struct run *run;
    const muster_status status =
        scheduler_find_run(scheduler, &(struct identity){0}, job, "", &run, error);
    if (status != MUSTER_OK)
        return status;
    const struct node *awaited[8];
    const size_t count = run_list_awaited(run, awaited, COUNT_OF(awaited));
    printf("status: %s", run_state_name(run->state));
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
    /* "wake" is a scheduler that was frozen until now. Otherwise it has kept every appointment. */
    while (strcmp(verb, "wake") != 0 && scheduler_next_due_ms(scheduler) < now_ms)
        scheduler_advance(scheduler, scheduler_next_due_ms(scheduler));
    scheduler_advance(scheduler, now_ms);

    muster_error error;
    muster_status status = MUSTER_OK;
    if (strcmp(verb, "register") == 0)
        status = do_register(find_actor(who), words, &error);
    else if (strcmp(verb, "disconnect") == 0)
        do_disconnect(find_actor(who), now_ms);
    else if (strcmp(verb, "status") == 0)
        status = do_status(who, &error);
    else if (strcmp(verb, "tick") != 0 && strcmp(verb, "wake") != 0)
        status = do_with_lease(find_actor(who), words, &error);
    if (status != MUSTER_OK)
        printf("refused, %s: %s\n", error_status_name(status), error.message);
}

int main(void)
{
    scheduler = scheduler_new(&(struct scheduler_effects){
        NULL, fill, on_record, on_formed, on_finished, on_pushed, on_ended, on_resolved});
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
