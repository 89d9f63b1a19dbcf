#include "tests/support/commands_groups.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/macros.h"
#include "tests/support/checked.h"

static int32_t number(const struct invocation *invocation, const char *name, int32_t otherwise)
{
    return (int32_t)words_number(invocation->words, name, otherwise);
}

/* Builds a message whose contents show its sender, its tag and its place among the sender's
 * messages. */
static int32_t *tagged_message_new(int32_t from, int32_t tag, int32_t mark, size_t count)
{
    int32_t *message = invocation_allocate(count, sizeof *message);
    for (size_t i = 0; i < count; i++)
        message[i] = (int32_t)(i % 1009) + 1009 * (from + 16 * (tag + 16 * mark));
    return message;
}

static bool check_and_free(int32_t *found, int32_t from, int32_t tag, int32_t mark, size_t count)
{
    int32_t *expected = tagged_message_new(from, tag, mark, count);
    const bool is_right = memcmp(found, expected, count * sizeof *found) == 0;
    free(expected);
    free(found);
    return is_right;
}

static muster_status send_or_receive(const struct invocation *invocation)
{
    const size_t count = (size_t)number(invocation, "count", 1);
    const int32_t tag = number(invocation, "tag", 0);
    const int32_t mark = number(invocation, "mark", 0);
    const int32_t from = number(invocation, "from", -1);
    const muster_dtype dtype = number(invocation, "dtype", MUSTER_I32);
    if (strcmp(words_at(invocation->words, 1), "send") == 0) {
        int32_t *message = tagged_message_new(muster_comm_rank(invocation->comm), tag, mark, count);
        const muster_status status =
            muster_send(invocation->comm, message, count, dtype, number(invocation, "to", -1), tag,
                        invocation->error);
        free(message);
        return status;
    }
    int32_t *message = invocation_allocate(count, sizeof *message);
    const muster_status status =
        muster_receive(invocation->comm, message, count, dtype, from, tag, invocation->error);
    return invocation_check_result(invocation, status,
                                   check_and_free(message, from, tag, mark, count));
}

static muster_status shift(const struct invocation *invocation)
{
    const size_t count = (size_t)number(invocation, "count", 1);
    const int32_t rank = muster_comm_rank(invocation->comm);
    const int32_t size = muster_comm_size(invocation->comm);
    const int32_t from = (rank + size - number(invocation, "by", 1)) % size;
    int32_t *in = tagged_message_new(rank, 3, 0, count);
    int32_t *out = invocation_allocate(count, sizeof *out);
    const muster_status status =
        muster_send_receive(invocation->comm, in, (rank + number(invocation, "by", 1)) % size, out,
                            from, count, MUSTER_I32, 3, invocation->error);
    free(in);
    return invocation_check_result(invocation, status, check_and_free(out, from, 3, 0, count));
}

/* Sends every rank three tagged messages, and receives them in the reverse order while a collective
 * runs. */
static muster_status send_to_all(const struct invocation *invocation)
{
    enum {
        TAGS = 3,
        MOST = 2 * TAGS * 8
    };
    static const size_t counts[TAGS] = {700001, 0, 13};
    const int32_t rank = muster_comm_rank(invocation->comm);
    const int32_t sends = TAGS * muster_comm_size(invocation->comm);
    muster_request *requests[MOST] = {NULL};
    int32_t *messages[MOST] = {NULL};
    muster_status status = MUSTER_OK;
    for (int32_t i = 0; status == MUSTER_OK && i < sends; i++) {
        messages[i] = tagged_message_new(rank, i % TAGS, 0, counts[i % TAGS]);
        status = muster_start_send(invocation->comm, messages[i], counts[i % TAGS], MUSTER_I32,
                                   i / TAGS, i % TAGS, &requests[i], invocation->error);
    }
    for (int32_t i = sends - 1; status == MUSTER_OK && i >= 0; i--) {
        messages[sends + i] = invocation_allocate(counts[i % TAGS], sizeof(int32_t));
        status = muster_start_receive(invocation->comm, messages[sends + i], counts[i % TAGS],
                                      MUSTER_I32, i / TAGS, i % TAGS, &requests[sends + i],
                                      invocation->error);
    }
    if (status == MUSTER_OK)
        status = checked_run(invocation->comm,
                             &(struct checked_call){.operation = MUSTER_ALLREDUCE,
                                                    .count = 100003,
                                                    .dtype = MUSTER_I32,
                                                    .op = MUSTER_SUM},
                             invocation->error);
    const muster_status waited = muster_request_wait_all(requests, MOST, invocation->error);
    bool is_right = true;
    for (int32_t i = 0; i < sends; i++) {
        free(messages[i]);
        is_right &= messages[sends + i] != NULL &&
                    check_and_free(messages[sends + i], i / TAGS, i % TAGS, 0, counts[i % TAGS]);
    }
    return invocation_check_result(invocation, status != MUSTER_OK ? status : waited, is_right);
}

/* Starts the receive for tag 2, pauses, and then starts the receive for tag 1, which rank 0 sends
 * first. */
static muster_status receive_late(const struct invocation *invocation)
{
    const size_t count = (size_t)number(invocation, "count", 1);
    int32_t *messages[] = {invocation_allocate(1, sizeof(int32_t)),
                           invocation_allocate(count, sizeof(int32_t))};
    muster_request *requests[2] = {NULL, NULL};
    muster_status status = muster_start_receive(invocation->comm, messages[0], 1, MUSTER_I32, 0, 2,
                                                &requests[0], invocation->error);
    usleep((useconds_t)number(invocation, "pause_ms", 0) * 1000);
    if (status == MUSTER_OK)
        status = muster_start_receive(invocation->comm, messages[1], count, MUSTER_I32, 0, 1,
                                      &requests[1], invocation->error);
    const muster_status waited = muster_request_wait_all(requests, 2, invocation->error);
    const bool is_first_right = check_and_free(messages[0], 0, 2, 0, 1);
    return invocation_check_result(invocation, status != MUSTER_OK ? status : waited,
                                   check_and_free(messages[1], 0, 1, 0, count) && is_first_right);
}

/* Splits the communicator. Reports 100 * size + rank in the new one, or -1 if this rank gets
 * none. */
static muster_status split(const struct invocation *invocation)
{
    const muster_comm_options options = {
        .size = sizeof options, .algorithm = words_text(invocation->words, "algorithm", NULL)};
    muster_comm *part;
    long calls = 0;
    muster_status status =
        muster_comm_split(invocation->comm, number(invocation, "colour", 0),
                          number(invocation, "key", 0), &options, &part, invocation->error);
    *invocation->value = part != NULL ? 100 * muster_comm_size(part) + muster_comm_rank(part) : -1;
    if (part != NULL)
        status = checked_sweep(part, 300, &calls, invocation->error);
    muster_comm_free(part);
    return status;
}

/* Takes part in a split's allgather, with colour 0, and goes no further. */
static muster_status abandon_split(const struct invocation *invocation)
{
    int32_t colours[16] = {0};
    return muster_allgather(invocation->comm, colours, colours, 2, MUSTER_I32, invocation->error);
}

struct device {
    pthread_t thread;
    const struct invocation *invocation;
    int32_t number;
    int32_t rank;
    muster_error error;
};

static muster_status check_membership(const struct device *device, const muster_comm *comm,
                                      muster_error *error)
{
    const struct invocation *invocation = device->invocation;
    muster_member own = {sizeof own};
    const muster_status status = muster_comm_member(comm, muster_comm_rank(comm), &own, error);
    int32_t local = 0;
    for (int32_t rank = 0; rank < muster_comm_size(comm); rank++) {
        muster_member other = {sizeof other};
        local += muster_comm_member(comm, rank, &other, NULL) == MUSTER_OK && other.is_local;
    }
    return invocation_check_result(
        &(struct invocation){.error = error}, status,
        status == MUSTER_OK && own.device == device->number &&
            own.task_members == number(invocation, "devices", 1) && local == own.task_members &&
            strcmp(own.node_id, muster_node_id(invocation->node)) == 0 &&
            muster_comm_task_count(comm) == muster_comm_size(invocation->comm));
}

/* Joins the group as one device, whose strongest link is to the device two numbers higher. */
static void *run_device(void *context)
{
    struct device *device = context;
    const muster_device_link link = {device->number + 2, 5};
    const muster_comm_options options = {.size = sizeof options,
                                         .has_device = 1,
                                         .device = device->number,
                                         .device_type = "gpu",
                                         .links = &link,
                                         .link_count = 1};
    muster_comm *comm;
    long calls = 0;
    if (muster_comm_group(device->invocation->node, "devices",
                          number(device->invocation, "size", 1), &options, &comm,
                          &device->error) == MUSTER_OK &&
        check_membership(device, comm, &device->error) == MUSTER_OK)
        checked_sweep(comm, 300, &calls, &device->error);
    device->rank = muster_comm_rank(comm);
    muster_comm_free(comm);
    return NULL;
}

/* Joins a group once for each device, and reports the devices' ranks as digits after a leading
 * 1. */
static muster_status join_with_devices(const struct invocation *invocation)
{
    struct device devices[4];
    const int32_t count = MIN(number(invocation, "devices", 1), 4);
    muster_status status = MUSTER_OK;
    for (int32_t i = 0; i < count; i++) {
        devices[i] = (struct device){.invocation = invocation, .number = i};
        if (pthread_create(&devices[i].thread, NULL, run_device, &devices[i]) != 0)
            abort();
    }
    *invocation->value = 1;
    for (int32_t i = 0; i < count; i++) {
        pthread_join(devices[i].thread, NULL);
        *invocation->value = 10 * *invocation->value + devices[i].rank;
        if (devices[i].error.status != MUSTER_OK) {
            *invocation->error = devices[i].error;
            status = devices[i].error.status;
        }
    }
    return status;
}

enum {
    INSTANCE_COLUMNS = 50
};
static muster_instance *instance;
static size_t instance_count;

static muster_status resolve(const struct invocation *invocation)
{
    const size_t shape[] = {(size_t)number(invocation, "rows", 2), INSTANCE_COLUMNS};
    const muster_instance_options options = {.size = sizeof options,
                                             .operation = MUSTER_BROADCAST,
                                             .dtype = MUSTER_I32,
                                             .op = 0,
                                             .is_source = number(invocation, "source", 0),
                                             .shape = shape,
                                             .dimensions = COUNT_OF(shape)};
    muster_instance_free(instance);
    const muster_status status =
        muster_instance_resolve(invocation->comm, words_text(invocation->words, "key", "k"),
                                &options, &instance, invocation->error);
    instance_count = shape[0] * shape[1];
    *invocation->value = muster_instance_source(instance);
    return invocation_check_result(invocation, status,
                                   status == MUSTER_OK &&
                                       muster_instance_implementation(instance)[0] != '\0');
}

static muster_status run_instance(const struct invocation *invocation)
{
    muster_status status = MUSTER_OK;
    for (int32_t turn = 0; status == MUSTER_OK && turn < 10; turn++) {
        int32_t *message =
            tagged_message_new(muster_comm_rank(invocation->comm), 0, turn, instance_count);
        muster_request *request = NULL;
        status = turn % 2 == 0
                     ? muster_instance_run(instance, NULL, message, invocation->error)
                     : muster_instance_start(instance, NULL, message, &request, invocation->error);
        if (request != NULL)
            status = muster_request_wait(request, invocation->error);
        status = invocation_check_result(
            invocation, status,
            check_and_free(message, muster_instance_source(instance), 0, turn, instance_count));
    }
    return status;
}

muster_status commands_groups_run(const struct invocation *invocation)
{
    static const struct command commands[] = {
        {"send", send_or_receive}, {"receive", send_or_receive},   {"shift", shift},
        {"late", receive_late},    {"letters", send_to_all},       {"split", split},
        {"pose", abandon_split},   {"devices", join_with_devices}, {"resolve", resolve},
        {"instance", run_instance}};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words_at(invocation->words, 1), commands[i].name) == 0)
            return commands[i].run(invocation);
    }
    abort();
}
