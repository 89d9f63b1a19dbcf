/* A parameter worker that reads one command from each line, and answers each with a line of JSON.
 * Arrays are files of raw values, except that the name "zeros:BYTES" stands for that many zero
 * bytes. SIGUSR1 interrupts a call. */
#include <muster/muster.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/limits.h"
#include "tests/support/words.h"

struct array {
    void *data;
    size_t bytes;
};

/* A tensor for the next call. */
struct item {
    struct words words;
    struct array values;
    struct array ids;
};

static struct {
    muster_node *node;
    muster_parameters *parameters;
    muster_comm *pair;
    struct item items[LIMIT_TENSORS + 1];
    size_t item_count;
    int64_t call_ns;
    atomic_int is_interrupted;
} self;

static void on_signal(int number UNUSED)
{
    self.is_interrupted = 1;
}

static int take_interruption(void *context UNUSED)
{
    return atomic_exchange(&self.is_interrupted, 0);
}

static struct array load(const char *path)
{
    struct buffer contents = {0};
    if (path == NULL)
        return (struct array){0};
    if (strncmp(path, "zeros:", strlen("zeros:")) == 0) {
        const size_t bytes = strtoull(path + strlen("zeros:"), NULL, 10);
        return (struct array){calloc(bytes + 1, 1), bytes};
    }
    if (file_read(path, SIZE_MAX / 8, &contents, NULL) != MUSTER_OK)
        abort();
    return (struct array){contents.memory, buffer_size(&contents)};
}

static const char *name_of(const struct item *item)
{
    return words_text(&item->words, "name", NULL);
}

static size_t count_of(const struct item *item)
{
    return (size_t)words_number(&item->words, "count",
                                (int64_t)(item->values.bytes / sizeof(float)));
}

static size_t id_count_of(const struct item *item)
{
    return item->ids.bytes / sizeof(uint64_t);
}

static double real(const struct words *words, const char *name)
{
    return strtod(words_text(words, name, "0"), NULL);
}

static muster_optimizer optimizer_of(const struct words *words)
{
    return (muster_optimizer){.size = sizeof(muster_optimizer),
                              .kind = (int32_t)words_number(words, "kind", 0),
                              .has_beta1 = words_text(words, "beta1", NULL) != NULL,
                              .learning_rate = real(words, "learning_rate"),
                              .momentum = real(words, "momentum"),
                              .beta1 = real(words, "beta1"),
                              .beta2 = real(words, "beta2"),
                              .epsilon = real(words, "epsilon"),
                              .l1 = real(words, "l1"),
                              .l2 = real(words, "l2"),
                              .initial_accumulator = real(words, "initial_accumulator")};
}

static muster_status open_handle(const struct words *words, muster_error *error)
{
    const muster_parameters_options options = {.size = sizeof options,
                                               .mode = words_number(words, "mode", 0),
                                               .staleness = words_number(words, "staleness", 0),
                                               .step_timeout_ms =
                                                   words_number(words, "step_timeout_ms", 0),
                                               .timeout_ms = words_number(words, "timeout_ms", 0)};
    muster_parameters *opened;
    const muster_status status = muster_parameters_open(self.node, &options, &opened, error);
    if (status == MUSTER_OK)
        self.parameters = opened;
    return status;
}

static muster_status push(muster_error *error)
{
    static muster_gradient gradients[COUNT_OF(self.items)];
    for (size_t i = 0; i < self.item_count; i++) {
        const struct item *item = &self.items[i];
        gradients[i] = (muster_gradient){.size = sizeof *gradients,
                                         .name = name_of(item),
                                         .values = item->values.data,
                                         .count = count_of(item),
                                         .ids = item->ids.data,
                                         .id_count = id_count_of(item),
                                         .learning_rate = real(&item->words, "learning_rate")};
    }
    return muster_parameters_push(self.parameters, gradients, self.item_count, error);
}

static muster_status pull(muster_error *error)
{
    static muster_weights weights[COUNT_OF(self.items)];
    for (size_t i = 0; i < self.item_count; i++)
        weights[i] = (muster_weights){.size = sizeof *weights,
                                      .name = name_of(&self.items[i]),
                                      .values = self.items[i].values.data,
                                      .count = count_of(&self.items[i])};
    return muster_parameters_pull(self.parameters, weights, self.item_count, error);
}

/* Runs the commands of tests that speak the parameter protocol themselves. */
static muster_status speak(const char *verb, const struct words *words, muster_error *error)
{
    const struct array *array = &self.items[0].values;
    if (strcmp(verb, "send") == 0)
        return muster_send(self.pair, array->data, array->bytes, MUSTER_U8, 0, 0, error);
    if (strcmp(verb, "receive") == 0)
        return muster_receive(self.pair, array->data, array->bytes, MUSTER_U8, 0, 0, error);
    if (strcmp(verb, "set") == 0)
        return muster_kv_set(self.node, words_at(words, 1), "", 0, error);
    if (strcmp(verb, "route") == 0) {
        muster_route route = {sizeof route};
        const muster_status status =
            muster_route_lookup(self.node, words_at(words, 1), 100000, &route, error);
        return status == MUSTER_OK ? error_set(error, MUSTER_OK, "%s", route.address) : status;
    }
    if (strcmp(verb, "pair") != 0)
        abort();
    muster_comm_free(self.pair);
    const muster_comm_options options = {.size = sizeof options, .has_rank = 1, .rank = 1};
    return muster_comm_group(self.node, words_at(words, 1), 2, &options, &self.pair, error);
}

static muster_status run(const struct words *words, muster_error *error)
{
    const char *verb = words_at(words, 0);
    const struct item *item = &self.items[0];
    const muster_optimizer optimizer = optimizer_of(words);
    const muster_table table = {.size = sizeof table,
                                .rows = (uint64_t)words_number(words, "rows", 0),
                                .width = (uint64_t)words_number(words, "width", 0),
                                .seed = (uint64_t)words_number(words, "seed", 0),
                                .init_scale = real(words, "init_scale")};
    if (strcmp(verb, "join") == 0)
        return muster_node_join(&(muster_node_options){.size = sizeof(muster_node_options),
                                                       .interrupted = take_interruption},
                                &self.node, error);
    if (strcmp(verb, "open") == 0)
        return open_handle(words, error);
    if (strcmp(verb, "dense") == 0)
        return muster_parameters_init_dense(self.parameters, name_of(item), item->values.data,
                                            count_of(item), &optimizer, error);
    if (strcmp(verb, "table") == 0)
        return muster_parameters_init_table(self.parameters, name_of(item), &table, &optimizer,
                                            error);
    if (strcmp(verb, "push") == 0)
        return push(error);
    if (strcmp(verb, "pull") == 0)
        return pull(error);
    if (strcmp(verb, "look_up") == 0)
        return muster_parameters_look_up(self.parameters, name_of(item), item->ids.data,
                                         id_count_of(item), item->values.data, count_of(item),
                                         error);
    if (strcmp(verb, "set_rows") == 0)
        return muster_parameters_set_rows(self.parameters, name_of(item), item->ids.data,
                                          id_count_of(item), item->values.data, count_of(item),
                                          error);
    if (strcmp(verb, "checkpoint") == 0)
        return muster_parameters_checkpoint(self.parameters, error);
    if (strcmp(verb, "finish") == 0)
        return muster_node_finish(self.node, error);
    if (strcmp(verb, "free") != 0)
        return speak(verb, words, error);
    muster_parameters_free(self.parameters);
    self.parameters = NULL;
    return MUSTER_OK;
}

static void add_item(const char *line)
{
    if (self.item_count == COUNT_OF(self.items))
        abort();
    struct item *item = &self.items[self.item_count++];
    words_split(&item->words, line);
    item->values = load(words_text(&item->words, "values", NULL));
    item->ids = load(words_text(&item->words, "ids", NULL));
    /* Touch the pages now, so that mapping them does not count towards the time of a call. */
    if (words_text(&item->words, "out", NULL) != NULL && item->values.data != NULL)
        memset(item->values.data, 0xFF, item->values.bytes);
}

static void drop_items(void)
{
    for (struct item *item = self.items; item < self.items + self.item_count; item++) {
        const char *out = words_text(&item->words, "out", NULL);
        if (out != NULL &&
            file_create(out, 0600, item->values.data, item->values.bytes, NULL) != MUSTER_OK)
            abort();
        free(item->values.data);
        free(item->ids.data);
    }
    self.item_count = 0;
}

static void print_answer(muster_status status, const muster_error *error)
{
    muster_parameters_status now = {sizeof now};
    muster_parameters_get_status(self.parameters, &now, NULL);
    printf("{\"status\": \"%s\", \"reason\": %d, \"us\": %lld, \"step\": %llu, \"servers\": %d, "
           "\"contributors\": %d, \"counted\": %d, \"losses\": %d, \"lost\": [%llu, %llu], "
           "\"message\": \"",
           error_status_name(status), error->reason, (long long)self.call_ns / 1000,
           (unsigned long long)now.step, now.servers, now.contributors, now.was_counted, now.losses,
           (unsigned long long)now.first_lost_step, (unsigned long long)now.last_lost_step);
    for (const char *at = error->message; *at != '\0'; at++)
        printf(*at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    printf("\"}\n");
    fflush(stdout);
}

int main(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    struct words words;
    for (char line[sizeof words.text]; fgets(line, sizeof line, stdin) != NULL;) {
        line[strcspn(line, "\n")] = '\0';
        words_split(&words, line);
        if (strcmp(words_at(&words, 0), "with") == 0) {
            add_item(line);
            continue;
        }
        muster_error error = {0};
        const int64_t started_ns = clock_now_ns();
        const muster_status status = run(&words, &error);
        self.call_ns = clock_now_ns() - started_ns;
        drop_items();
        print_answer(status, &error);
    }
    /* Free the node before the handle, as a garbage collector might. */
    muster_node_free(self.node);
    muster_parameters_free(self.parameters);
    muster_comm_free(self.pair);
    return 0;
}
