/* What a pool thread on a free core gains. One thread does the work that a rank does in an
 * allreduce of two ranks: it sends a block over a striped TLS link, receives and sums it, sends the
 * sum, and receives that. It is its own peer, so that the machine's second core is free.
 *
 * Usage: link_threads ROUNDS. Each round prints the GB/s without a thread and with one, and the
 * share of the time without a thread that went to the sums, which threads do not help. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/link/socket_link.h"
#include "client/link/stripe_run.h"
#include "client/link/striped_link.h"
#include "common/base/clock.h"
#include "common/tensor/kernel.h"
#include "tests/support/stream_pair.h"

enum {
    STRIPES = 4,
    TOTAL_BYTES = 64 * MIB,
    PASSES = 4
};

static struct link *ends[2];
static kernel *add;
static int64_t sums_ns;

static void require(bool holds)
{
    if (holds)
        return;
    fprintf(stderr, "link_threads: a call failed, or its result was wrong\n");
    exit(EXIT_FAILURE);
}

static ssize_t receive_and_sum(uint8_t *to, size_t size)
{
    const uint8_t *arrived;
    const ssize_t got = ends[1]->ops->peek(ends[1], size, &arrived);
    if (got <= 0)
        return got;
    const size_t count = (size_t)got / sizeof(float);
    sums_ns -= clock_now_ns();
    add(to, to, arrived, count);
    sums_ns += clock_now_ns();
    ends[1]->ops->release(ends[1], count * sizeof(float));
    return (ssize_t)(count * sizeof(float));
}

static void move_block(const uint8_t *from, uint8_t *to, bool sums)
{
    link_begin_message(ends[0], POLLOUT, RUN_BYTES);
    link_begin_message(ends[1], POLLIN, RUN_BYTES);
    for (size_t sent = 0, received = 0; received < RUN_BYTES;) {
        const ssize_t taken =
            sent < RUN_BYTES ? ends[0]->ops->send(ends[0], NULL, 0, from + sent, RUN_BYTES - sent)
                             : MIN(ends[0]->ops->flush(ends[0]), 0);
        const ssize_t got =
            sums ? receive_and_sum(to + received, RUN_BYTES - received)
                 : ends[1]->ops->receive(ends[1], to + received, RUN_BYTES - received);
        require(taken >= 0 && got >= 0);
        sent += (size_t)taken;
        received += (size_t)got;
    }
}

/* The first pass gives both blocks of a pair their sum, and each later pass doubles that. */
static int64_t time_passes_ns(float *data)
{
    for (size_t i = 0; i < TOTAL_BYTES / sizeof *data; i++)
        data[i] = (float)(i % 251);
    sums_ns = 0;
    const int64_t start_ns = clock_now_ns();
    for (size_t at = 0; at < (size_t)PASSES * TOTAL_BYTES; at += 2 * RUN_BYTES) {
        uint8_t *first = (uint8_t *)data + at % TOTAL_BYTES;
        move_block(first, first + RUN_BYTES, true);
        move_block(first + RUN_BYTES, first, false);
    }
    const int64_t elapsed_ns = clock_now_ns() - start_ns;
    const size_t half = RUN_BYTES / sizeof *data;
    for (size_t i = 0; i < half; i++)
        require(data[i] == (float)((i % 251 + (i + half) % 251) << (PASSES - 1)));
    return elapsed_ns;
}

static void open_link(struct thread_pool *pool)
{
    for (uint32_t stripe = 0; stripe < STRIPES; stripe++) {
        struct stream *streams[2];
        stream_pair_new(true, 0, streams);
        for (size_t side = 0; side < 2; side++) {
            struct link *connection = socket_link_new(streams[side]);
            if (stripe == 0)
                ends[side] = striped_link_new(connection, STRIPES);
            else
                striped_link_add(ends[side], stripe, connection);
            striped_link_set_owner(ends[side], &(struct stripe_owner){.pool = pool});
        }
    }
}

int main(int argc, char **argv)
{
    struct thread_pool *pool = thread_pool_new();
    float *data = malloc(TOTAL_BYTES);
    require(argc == 2 && pool != NULL && data != NULL);
    add = kernel_find(kernels_best(), MUSTER_F32, MUSTER_SUM);
    open_link(pool);
    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        thread_pool_resize(pool, 0);
        const double alone_ns = (double)time_passes_ns(data);
        const double share = (double)sums_ns / alone_ns;
        thread_pool_resize(pool, 1);
        const double helped_ns = (double)time_passes_ns(data);
        const double bytes = (double)PASSES * TOTAL_BYTES;
        printf("{\"alone\":%f,\"helped\":%f,\"sums\":%f}\n", bytes / alone_ns, bytes / helped_ns,
               share);
    }
    link_free(ends[0]);
    link_free(ends[1]);
    thread_pool_free(pool);
    free(data);
    return EXIT_SUCCESS;
}
