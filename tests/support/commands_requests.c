#include "tests/support/commands_requests.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "common/base/macros.h"
#include "tests/support/commands_groups.h"

enum {
    ROUNDS = 50
};

static void count_end(void *context)
{
    atomic_fetch_add((atomic_long *)context, 1);
}

/* Runs sums that begin inline, each with a callback, and reports how many callbacks ran. Once, rank
 * 0 is so late that the other ranks' request threads take the call over. */
static muster_status sum_inline(const struct invocation *invocation)
{
    atomic_long ends = 0;
    muster_status status = MUSTER_OK;
    for (int32_t round = 0; status == MUSTER_OK && round < ROUNDS; round++) {
        if (round == 1 && muster_comm_rank(invocation->comm) == 0)
            usleep(300000);
        int32_t sum = round;
        const muster_collective call = {.size = sizeof call,
                                        .operation = MUSTER_ALLREDUCE,
                                        .dtype = MUSTER_I32,
                                        .op = MUSTER_SUM,
                                        .in = &sum,
                                        .out = &sum,
                                        .count = 1};
        muster_request *request;
        status = muster_start_inline(invocation->comm, &call, &request, invocation->error);
        if (status != MUSTER_OK)
            break;
        muster_request_on_end(request, count_end, &ends);
        status = muster_request_wait(request, invocation->error);
        status = invocation_check_result(invocation, status,
                                         sum == round * muster_comm_size(invocation->comm) &&
                                             ends == round + 1);
    }
    *invocation->value = ends;
    return status;
}

struct ring {
    muster_comm *comm;
    muster_status status;
    muster_error error;
    long right;
};

/* Sends messages of 0 to 2 elements round the ring, and receives them into room for 3. */
static void *pass_short_messages(void *context)
{
    struct ring *ring = context;
    const int32_t size = muster_comm_size(ring->comm);
    const int32_t rank = muster_comm_rank(ring->comm);
    const int32_t from = (rank + size - 1) % size;
    for (size_t round = 0; ring->status == MUSTER_OK && round < ROUNDS; round++) {
        const int32_t in[] = {rank, rank};
        int32_t out[] = {-1, -1, -1};
        muster_received received = {0};
        muster_request *request;
        ring->status = muster_start_receive_up_to(ring->comm, out, COUNT_OF(out), MUSTER_I32, -1, 0,
                                                  &received, &request, &ring->error);
        if (ring->status != MUSTER_OK)
            break;
        const size_t count = round % 3;
        muster_send(ring->comm, in, count, MUSTER_I32, (rank + 1) % size, 0, &ring->error);
        ring->status = muster_request_wait(request, &ring->error);
        const int32_t expected[] = {count > 0 ? from : -1, count > 1 ? from : -1, -1};
        ring->right += received.from == from && received.count == count &&
                       memcmp(out, expected, sizeof out) == 0;
    }
    return NULL;
}

/* Passes messages on another thread while collectives run, and reports how many were right. */
static muster_status send_during_collectives(const struct invocation *invocation)
{
    struct ring ring = {invocation->comm};
    pthread_t thread;
    if (pthread_create(&thread, NULL, pass_short_messages, &ring) != 0)
        return MUSTER_INTERNAL;
    const muster_status status = sum_inline(invocation);
    pthread_join(thread, NULL);
    *invocation->value = ring.right;
    if (ring.status == MUSTER_OK)
        return status;
    *invocation->error = ring.error;
    return ring.status;
}

/* Runs a barrier with the timeout `set_ms` on the communicator and `own_ms` on the call. With
 * `short`, the call's struct states its older size, from before it had a timeout. */
static muster_status time_barrier(const struct invocation *invocation)
{
    const int64_t set_ms = words_number(invocation->words, "set_ms", 3600000);
    const muster_status status =
        muster_comm_set_op_timeout(invocation->comm, set_ms, invocation->error);
    muster_collective call = {.size = sizeof call,
                              .operation = MUSTER_BARRIER,
                              .timeout_ms = words_number(invocation->words, "own_ms", 0)};
    if (words_number(invocation->words, "short", 0) != 0)
        call.size = offsetof(muster_collective, timeout_ms);
    return status != MUSTER_OK ? status : muster_run(invocation->comm, &call, invocation->error);
}

muster_status commands_requests_run(const struct invocation *invocation)
{
    static const struct command commands[] = {
        {"inline", sum_inline}, {"during", send_during_collectives}, {"timed", time_barrier}};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(words_at(invocation->words, 1), commands[i].name) == 0)
            return commands[i].run(invocation);
    }
    return commands_groups_run(invocation);
}
