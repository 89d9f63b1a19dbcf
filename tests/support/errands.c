/* The puppet's calls for steps, events and the job's services. */
#include "tests/support/trials.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/macros.h"

#define SAY(stage, ...)                                                                            \
    snprintf((stage)->text + strlen((stage)->text), STAGE_TEXT_BYTES - strlen((stage)->text),      \
             __VA_ARGS__)

static const char *word(const struct stage *stage, int index)
{
    return words_at(stage->words, index);
}

static int64_t number(const struct stage *stage, const char *name, int64_t otherwise)
{
    return words_number(stage->words, name, otherwise);
}

static muster_status say_value(const struct stage *stage, muster_status status, muster_value *value)
{
    if (value != NULL && strlen(value->data) == value->bytes)
        SAY(stage, "%s", (const char *)value->data);
    else if (value != NULL)
        SAY(stage, "%zu bytes", value->bytes);
    muster_value_free(value);
    return status;
}

static muster_status set(const struct stage *stage)
{
    const size_t bytes = (size_t)number(stage, "bytes", 0);
    void *zeroes = trials_allocate(bytes, 1);
    const muster_status status =
        (strcmp(word(stage, 1), "set") == 0 ? muster_kv_set : muster_kv_append)(
            stage->node, word(stage, 2), bytes > 0 ? zeroes : word(stage, 3),
            bytes > 0 ? bytes : strlen(word(stage, 3)), stage->error);
    free(zeroes);
    return status;
}

static muster_status get(const struct stage *stage)
{
    muster_value *value;
    const muster_status status = muster_kv_get(stage->node, word(stage, 2),
                                               number(stage, "timeout", 0), &value, stage->error);
    return say_value(stage, status, value);
}

static muster_status wait_for_two(const struct stage *stage)
{
    const char *const keys[] = {word(stage, 2), word(stage, 3)};
    return muster_kv_wait(stage->node, keys, 2, number(stage, "timeout", 0), stage->error);
}

static muster_status add(const struct stage *stage)
{
    int64_t sum = 0;
    muster_status status = MUSTER_OK;
    for (int64_t i = 0; status == MUSTER_OK && i < number(stage, "times", 1); i++)
        status = muster_kv_add(stage->node, word(stage, 2), number(stage, "amount", 1), &sum,
                               stage->error);
    *stage->value = sum;
    return status;
}

static muster_status swap(const struct stage *stage)
{
    const char *expected = words_text(stage->words, "expect", NULL);
    muster_value *current;
    int32_t was_set = 0;
    const muster_status status = muster_kv_compare_and_set(
        stage->node, word(stage, 2), expected, expected != NULL ? strlen(expected) : 0,
        word(stage, 3), strlen(word(stage, 3)), &was_set, &current, stage->error);
    *stage->value = was_set;
    return say_value(stage, status, current);
}

static muster_status delete_key(const struct stage *stage)
{
    int32_t was_present = 0;
    const muster_status status =
        muster_kv_delete(stage->node, word(stage, 2), &was_present, stage->error);
    *stage->value = was_present;
    return status;
}

static muster_status fill(const struct stage *stage)
{
    muster_status status = MUSTER_OK;
    for (; status == MUSTER_OK && *stage->value < number(stage, "keys", 1); ++*stage->value) {
        char key[32];
        snprintf(key, sizeof key, "key/%05ld", *stage->value);
        status = muster_kv_set(stage->node, key, NULL, 0, stage->error);
    }
    return status;
}

/* Reports how many there are, and the first and the last. */
static muster_status list(const struct stage *stage)
{
    muster_keys *keys;
    const muster_status status = muster_kv_list(stage->node, word(stage, 2), &keys, stage->error);
    bool is_sorted = true;
    for (size_t i = 1; keys != NULL && i < keys->count; i++)
        is_sorted &= strcmp(keys->keys[i - 1], keys->keys[i]) < 0;
    if (keys != NULL && keys->count > 0) {
        *stage->value = (long)keys->count;
        SAY(stage, "%s %s", keys->keys[0], keys->keys[keys->count - 1]);
    }
    muster_keys_free(keys);
    return trials_judge(stage, status, is_sorted);
}

static muster_status meet(const struct stage *stage)
{
    return muster_node_barrier(stage->node, word(stage, 2), (int32_t)number(stage, "size", 0),
                               number(stage, "timeout", 0), stage->error);
}

static muster_status route(const struct stage *stage)
{
    muster_route found = {sizeof found};
    if (strcmp(word(stage, 1), "offer") == 0)
        return muster_route_register(stage->node, word(stage, 2), word(stage, 3), stage->error);
    if (strcmp(word(stage, 1), "withdraw") == 0)
        return muster_route_delete(stage->node, word(stage, 2), stage->error);
    const muster_status status = muster_route_lookup(
        stage->node, word(stage, 2), number(stage, "timeout", 0), &found, stage->error);
    SAY(stage, "%s %s %d", found.address, found.node_id, found.rank);
    return status;
}

/* Only the last one is certain to fit. */
static void say_colleague(const muster_colleague *colleague, void *context)
{
    const struct stage *stage = context;
    if (strlen(stage->text) > STAGE_TEXT_BYTES / 2)
        stage->text[0] = '\0';
    SAY(stage, "%s=%s%d%s ", colleague->node_id, colleague->role == MUSTER_ROLE_SERVER ? "s" : "",
        colleague->rank, colleague->is_departing ? "!" : "");
    ++*stage->value;
}

static muster_status list_colleagues(const struct stage *stage)
{
    return muster_node_list_colleagues(
        stage->node, number(stage, "visit", 1) ? say_colleague : NULL, (void *)stage, stage->error);
}

static muster_status log_line(const struct stage *stage)
{
    char line[600];
    snprintf(line, sizeof line, "%s\r\n", word(stage, 2));
    SAY(stage, "%s", muster_node_processor_name(stage->node));
    return muster_node_log(stage->node, line, stage->error);
}

/* Their codes count up from `from`. */
static muster_status send_events(const struct stage *stage)
{
    muster_status status = MUSTER_OK;
    for (int64_t i = 0; status == MUSTER_OK && i < number(stage, "times", 1); i++)
        status = muster_node_send_event(stage->node, (int32_t)(number(stage, "from", 0) + i), "hi",
                                        2, stage->error);
    return status;
}

static muster_status take_event(const struct stage *stage)
{
    muster_event event = {sizeof event};
    poll(&(struct pollfd){muster_node_event_fd(stage->node), POLLIN, 0}, 1,
         (int)number(stage, "poll", 0));
    const muster_status status =
        muster_node_next_event(stage->node, number(stage, "timeout", 0), &event, stage->error);
    *stage->value = event.type;
    SAY(stage, "%" PRIu64 "|%" PRIu64 "|%d|%s|%d|%.*s|%s", event.sequence, event.missed, event.rank,
        event.node_id, event.code, (int)event.data_bytes, event.data, event.message);
    return status;
}

/* It calls the library, to show that it may. */
static void on_event(const muster_event *event, void *node)
{
    char type[16];
    snprintf(type, sizeof type, "%d,", event->type);
    fprintf(stderr, "event %d\n", event->type);
    muster_kv_append(node, "heard", type, strlen(type), NULL);
}

static muster_status listen_for_events(const struct stage *stage)
{
    return muster_node_on_event(stage->node, on_event, stage->node, stage->error);
}

static muster_status commit(const struct stage *stage)
{
    muster_commit result = {sizeof result};
    const muster_status status =
        muster_comm_commit(stage->comm, (int32_t)number(stage, "vote", 1), &result, stage->error);
    *stage->value = (long)result.step;
    SAY(stage, "committed=%d objector=%d resize=%d leaving=%d", result.is_committed,
        result.objector, result.is_resize_due, result.is_leaving);
    return status;
}

static muster_status show_progress(const struct stage *stage)
{
    muster_progress progress = {sizeof progress};
    const muster_status status = muster_comm_progress(stage->comm, &progress, stage->error);
    *stage->value = progress.is_behind;
    SAY(stage, "step=%" PRIu64 " source=%d copy=%d steps=", progress.step, progress.source,
        progress.is_copy_needed);
    for (int32_t rank = 0; rank < muster_comm_size(stage->comm); rank++) {
        muster_member member = {sizeof member};
        muster_comm_member(stage->comm, rank, &member, NULL);
        SAY(stage, "%s%" PRIu64, rank > 0 ? "," : "", member.step);
    }
    return status;
}

/* One word for each rank: the carrier and the path, or "-". */
static muster_status show_links(const struct stage *stage)
{
    muster_status status = MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < muster_comm_size(stage->comm); rank++) {
        static const char *const carriers[] = {"", "memory/", "tls/", "plaintext/"};
        static const char *const paths[] = {"-", "direct", "reversed", "relayed"};
        muster_link link = {sizeof link};
        status = muster_comm_link(stage->comm, rank, &link, stage->error);
        SAY(stage, "%s%s%s", rank > 0 ? " " : "", carriers[link.carrier], paths[link.path]);
    }
    return status;
}

static muster_status show_detour(const struct stage *stage)
{
    muster_link link = {sizeof link, .detour = ""};
    const muster_status status =
        muster_comm_link(stage->comm, (int32_t)number(stage, "to", 0), &link, stage->error);
    SAY(stage, "%s", link.detour);
    return status;
}

static muster_status sync_state(const struct stage *stage)
{
    *stage->value = number(stage, "state", 0);
    return muster_comm_sync_state(stage->comm, stage->value, sizeof *stage->value, stage->error);
}

static muster_status change_node(const struct stage *stage)
{
    if (strcmp(word(stage, 1), "leave") == 0)
        muster_node_request_leave(stage->node);
    else
        muster_node_set_step(stage->node, (uint64_t)number(stage, "step", 0));
    *stage->value = muster_node_rank(stage->node);
    return MUSTER_OK;
}

muster_status errands_run(const struct stage *stage)
{
    static const struct trial trials[] = {{"set", set},
                                          {"append", set},
                                          {"get", get},
                                          {"await", wait_for_two},
                                          {"add", add},
                                          {"swap", swap},
                                          {"delete", delete_key},
                                          {"fill", fill},
                                          {"list", list},
                                          {"meet", meet},
                                          {"offer", route},
                                          {"withdraw", route},
                                          {"find", route},
                                          {"colleagues", list_colleagues},
                                          {"log", log_line},
                                          {"send", send_events},
                                          {"event", take_event},
                                          {"listen", listen_for_events},
                                          {"commit", commit},
                                          {"progress", show_progress},
                                          {"links", show_links},
                                          {"detour", show_detour},
                                          {"sync", sync_state},
                                          {"leave", change_node},
                                          {"restore", change_node}};
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        if (strcmp(word(stage, 1), trials[i].name) == 0)
            return trials[i].run(stage);
    }
    abort();
}
