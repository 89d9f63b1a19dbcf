#include "tests/support/commands_job.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/macros.h"

#define SAY(invocation, ...)                                                                       \
    snprintf((invocation)->text + strlen((invocation)->text),                                      \
             COMMAND_TEXT_BYTES - strlen((invocation)->text), __VA_ARGS__)

static const char *word(const struct invocation *invocation, int index)
{
    return words_at(invocation->words, index);
}

static int64_t number(const struct invocation *invocation, const char *name, int64_t otherwise)
{
    return words_number(invocation->words, name, otherwise);
}

static muster_status say_value(const struct invocation *invocation, muster_status status,
                               muster_value *value)
{
    if (value != NULL && strlen(value->data) == value->bytes)
        SAY(invocation, "%s", (const char *)value->data);
    else if (value != NULL)
        SAY(invocation, "%zu bytes", value->bytes);
    muster_value_free(value);
    return status;
}

static muster_status set(const struct invocation *invocation)
{
    const size_t bytes = (size_t)number(invocation, "bytes", 0);
    void *zeroes = invocation_allocate(bytes, 1);
    const muster_status status =
        (strcmp(word(invocation, 1), "set") == 0 ? muster_kv_set : muster_kv_append)(
            invocation->node, word(invocation, 2), bytes > 0 ? zeroes : word(invocation, 3),
            bytes > 0 ? bytes : strlen(word(invocation, 3)), invocation->error);
    free(zeroes);
    return status;
}

static muster_status get(const struct invocation *invocation)
{
    muster_value *value;
    const muster_status status =
        muster_kv_get(invocation->node, word(invocation, 2), number(invocation, "timeout", 0),
                      &value, invocation->error);
    return say_value(invocation, status, value);
}

static muster_status wait_for_two(const struct invocation *invocation)
{
    const char *const keys[] = {word(invocation, 2), word(invocation, 3)};
    return muster_kv_wait(invocation->node, keys, 2, number(invocation, "timeout", 0),
                          invocation->error);
}

static muster_status add(const struct invocation *invocation)
{
    int64_t sum = 0;
    muster_status status = MUSTER_OK;
    for (int64_t i = 0; status == MUSTER_OK && i < number(invocation, "times", 1); i++)
        status = muster_kv_add(invocation->node, word(invocation, 2),
                               number(invocation, "amount", 1), &sum, invocation->error);
    *invocation->value = sum;
    return status;
}

static muster_status swap(const struct invocation *invocation)
{
    const char *expected = words_text(invocation->words, "expect", NULL);
    muster_value *current;
    int32_t was_set = 0;
    const muster_status status = muster_kv_compare_and_set(
        invocation->node, word(invocation, 2), expected, expected != NULL ? strlen(expected) : 0,
        word(invocation, 3), strlen(word(invocation, 3)), &was_set, &current, invocation->error);
    *invocation->value = was_set;
    return say_value(invocation, status, current);
}

static muster_status delete_key(const struct invocation *invocation)
{
    int32_t was_present = 0;
    const muster_status status =
        muster_kv_delete(invocation->node, word(invocation, 2), &was_present, invocation->error);
    *invocation->value = was_present;
    return status;
}

static muster_status fill(const struct invocation *invocation)
{
    muster_status status = MUSTER_OK;
    for (; status == MUSTER_OK && *invocation->value < number(invocation, "keys", 1);
         ++*invocation->value) {
        char key[32];
        snprintf(key, sizeof key, "key/%05ld", *invocation->value);
        status = muster_kv_set(invocation->node, key, NULL, 0, invocation->error);
    }
    return status;
}

/* Lists the keys with a prefix, and reports how many there are, the first and the last. */
static muster_status list(const struct invocation *invocation)
{
    muster_keys *keys;
    const muster_status status =
        muster_kv_list(invocation->node, word(invocation, 2), &keys, invocation->error);
    bool is_sorted = true;
    for (size_t i = 1; keys != NULL && i < keys->count; i++)
        is_sorted &= strcmp(keys->keys[i - 1], keys->keys[i]) < 0;
    if (keys != NULL && keys->count > 0) {
        *invocation->value = (long)keys->count;
        SAY(invocation, "%s %s", keys->keys[0], keys->keys[keys->count - 1]);
    }
    muster_keys_free(keys);
    return invocation_check_result(invocation, status, is_sorted);
}

static muster_status meet(const struct invocation *invocation)
{
    return muster_node_barrier(invocation->node, word(invocation, 2),
                               (int32_t)number(invocation, "size", 0),
                               number(invocation, "timeout", 0), invocation->error);
}

static muster_status route(const struct invocation *invocation)
{
    muster_route found = {sizeof found};
    if (strcmp(word(invocation, 1), "offer") == 0)
        return muster_route_register(invocation->node, word(invocation, 2), word(invocation, 3),
                                     invocation->error);
    if (strcmp(word(invocation, 1), "withdraw") == 0)
        return muster_route_delete(invocation->node, word(invocation, 2), invocation->error);
    const muster_status status =
        muster_route_lookup(invocation->node, word(invocation, 2), number(invocation, "timeout", 0),
                            &found, invocation->error);
    SAY(invocation, "%s %s %d", found.address, found.node_id, found.rank);
    return status;
}

/* Appends a colleague to the text. The text starts again when it is half full, so only the last
 * colleague is certain to be in it. */
static void say_colleague(const muster_colleague *colleague, void *context)
{
    const struct invocation *invocation = context;
    if (strlen(invocation->text) > COMMAND_TEXT_BYTES / 2)
        invocation->text[0] = '\0';
    SAY(invocation, "%s=%s%d%s ", colleague->node_id,
        colleague->role == MUSTER_ROLE_SERVER ? "s" : "", colleague->rank,
        colleague->is_departing ? "!" : "");
    ++*invocation->value;
}

static muster_status list_colleagues(const struct invocation *invocation)
{
    return muster_node_list_colleagues(invocation->node,
                                       number(invocation, "visit", 1) ? say_colleague : NULL,
                                       (void *)invocation, invocation->error);
}

static muster_status log_line(const struct invocation *invocation)
{
    char line[600];
    snprintf(line, sizeof line, "%s\r\n", word(invocation, 2));
    SAY(invocation, "%s", muster_node_processor_name(invocation->node));
    return muster_node_log(invocation->node, line, invocation->error);
}

/* Sends events whose codes count up from `from`. */
static muster_status send_events(const struct invocation *invocation)
{
    muster_status status = MUSTER_OK;
    for (int64_t i = 0; status == MUSTER_OK && i < number(invocation, "times", 1); i++)
        status =
            muster_node_send_event(invocation->node, (int32_t)(number(invocation, "from", 0) + i),
                                   "hi", 2, invocation->error);
    return status;
}

static muster_status take_event(const struct invocation *invocation)
{
    muster_event event = {sizeof event};
    poll(&(struct pollfd){muster_node_event_fd(invocation->node), POLLIN, 0}, 1,
         (int)number(invocation, "poll", 0));
    const muster_status status = muster_node_next_event(
        invocation->node, number(invocation, "timeout", 0), &event, invocation->error);
    *invocation->value = event.type;
    SAY(invocation, "%" PRIu64 "|%" PRIu64 "|%d|%s|%d|%.*s|%s", event.sequence, event.missed,
        event.rank, event.node_id, event.code, (int)event.data_bytes, event.data, event.message);
    return status;
}

/* This callback calls the library, to show that a callback may. */
static void on_event(const muster_event *event, void *node)
{
    char type[16];
    snprintf(type, sizeof type, "%d,", event->type);
    fprintf(stderr, "event %d\n", event->type);
    muster_kv_append(node, "heard", type, strlen(type), NULL);
}

static muster_status listen_for_events(const struct invocation *invocation)
{
    return muster_node_on_event(invocation->node, on_event, invocation->node, invocation->error);
}

static muster_status commit(const struct invocation *invocation)
{
    muster_commit result = {sizeof result};
    const muster_status status = muster_comm_commit(
        invocation->comm, (int32_t)number(invocation, "vote", 1), &result, invocation->error);
    *invocation->value = (long)result.step;
    SAY(invocation, "committed=%d objector=%d resize=%d leaving=%d", result.is_committed,
        result.objector, result.is_resize_due, result.is_leaving);
    return status;
}

static muster_status show_progress(const struct invocation *invocation)
{
    muster_progress progress = {sizeof progress};
    const muster_status status =
        muster_comm_progress(invocation->comm, &progress, invocation->error);
    *invocation->value = progress.is_behind;
    SAY(invocation, "step=%" PRIu64 " source=%d copy=%d steps=", progress.step, progress.source,
        progress.is_copy_needed);
    for (int32_t rank = 0; rank < muster_comm_size(invocation->comm); rank++) {
        muster_member member = {sizeof member};
        muster_comm_member(invocation->comm, rank, &member, NULL);
        SAY(invocation, "%s%" PRIu64, rank > 0 ? "," : "", member.step);
    }
    return status;
}

/* Reports one word for each rank: its link's carrier and path, or "-". */
static muster_status show_links(const struct invocation *invocation)
{
    muster_status status = MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < muster_comm_size(invocation->comm);
         rank++) {
        static const char *const carriers[] = {"", "memory/", "tls/", "plaintext/"};
        static const char *const paths[] = {"-", "direct", "reversed", "relayed"};
        muster_link link = {sizeof link};
        status = muster_comm_link(invocation->comm, rank, &link, invocation->error);
        SAY(invocation, "%s%s%s", rank > 0 ? " " : "", carriers[link.carrier], paths[link.path]);
    }
    return status;
}

static muster_status show_detour(const struct invocation *invocation)
{
    muster_link link = {.size = sizeof link, .detour = ""};
    const muster_status status = muster_comm_link(
        invocation->comm, (int32_t)number(invocation, "to", 0), &link, invocation->error);
    SAY(invocation, "%s", link.detour);
    return status;
}

static muster_status sync_state(const struct invocation *invocation)
{
    *invocation->value = number(invocation, "state", 0);
    return muster_comm_sync_state(invocation->comm, invocation->value, sizeof *invocation->value,
                                  invocation->error);
}

static muster_status change_node(const struct invocation *invocation)
{
    if (strcmp(word(invocation, 1), "leave") == 0)
        muster_node_request_leave(invocation->node);
    else
        muster_node_set_step(invocation->node, (uint64_t)number(invocation, "step", 0));
    *invocation->value = muster_node_rank(invocation->node);
    return MUSTER_OK;
}

muster_status commands_job_run(const struct invocation *invocation)
{
    static const struct command commands[] = {{"set", set},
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
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word(invocation, 1), commands[i].name) == 0)
            return commands[i].run(invocation);
    }
    abort();
}
