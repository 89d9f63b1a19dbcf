/* Shows what makes an allreduce on shared memory faster at one time than at another. Two ranks
 * take turns at timing it and at timing three things that have none of Muster's code in them. Rank
 * 0 prints each turn's times in microseconds, as a line of JSON. Usage: swing SECONDS */
#include <fcntl.h>
#include <muster/muster.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/base/thread.h"

enum {
    LINES = 8
};

struct lines {
    struct {
        alignas(128) _Atomic int64_t stamp;
    } of_rank[2][LINES];
};

static muster_comm *world;
static muster_error error;
static int32_t rank;
static struct lines *lines;
static float values[MIB / sizeof(float)];

static void require(bool holds)
{
    if (holds)
        return;
    fprintf(stderr, "swing: %s\n", error.message[0] != '\0' ? error.message : "cannot set up");
    exit(EXIT_FAILURE);
}

static void short_allreduce(void)
{
    require(muster_allreduce(world, values, values, 2, MUSTER_F32, MUSTER_SUM, &error) == 0);
}

static void long_allreduce(void)
{
    require(muster_allreduce(world, values, values, COUNT_OF(values), MUSTER_F32, MUSTER_SUM,
                             &error) == 0);
}

/* This takes longer when the two cores are further apart. */
static void swap_a_cache_line(void)
{
    static int64_t count;
    count++;
    lines->of_rank[rank][count % LINES].stamp = count;
    while (lines->of_rank[1 - rank][count % LINES].stamp < count)
        thread_relax();
}

/* Each step needs the last, so this follows the clock rate alone. */
static void multiply_in_a_chain(void)
{
    uint64_t product = 3;
    for (int i = 0; i < 1000; i++) {
        product *= product;
        __asm__ volatile("" : "+r"(product));
    }
}

/* This can use all of a core, so it slows down when the core's other hardware thread is busy. */
static void add_side_by_side(void)
{
    uint64_t a = 0;
    uint64_t b = 0;
    uint64_t c = 0;
#pragma GCC unroll 8
    for (uint64_t i = 0; i < 1000; i++) {
        a += i;
        b += i;
        c += i;
        __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c));
    }
}

static double time_us(void (*work)(void), int count)
{
    require(muster_barrier(world, &error) == MUSTER_OK);
    const int64_t start_ns = clock_now_ns();
    for (int i = 0; i < count; i++)
        work();
    double us = (double)(clock_now_ns() - start_ns) / 1000 / count;
    require(muster_allreduce(world, &us, &us, 1, MUSTER_F64, MUSTER_MAX, &error) == MUSTER_OK);
    return us;
}

static void share_lines(void)
{
    char path[64];
    const int made = memfd_create("swing", 0);
    require(made >= 0 && ftruncate(made, sizeof *lines) == 0);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), made);
    require(muster_broadcast(world, path, sizeof path, MUSTER_U8, 0, &error) == MUSTER_OK);
    const int shared = open(path, O_RDWR);
    require(shared >= 0);
    lines = mmap(NULL, sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
    require(lines != MAP_FAILED);
}

int main(int argc, char **argv)
{
    muster_node *node;
    require(argc == 2 && muster_node_join(NULL, &node, &error) == MUSTER_OK &&
            muster_comm_world(node, NULL, &world, &error) == MUSTER_OK &&
            muster_comm_size(world) == 2);
    rank = muster_comm_rank(world);
    share_lines();
    const int64_t end_ms = clock_now_ms() + 1000 * strtoll(argv[1], NULL, 10);
    for (int32_t goes_on = 1; goes_on;) {
        const double short_us = time_us(short_allreduce, 4000);
        const double line_us = time_us(swap_a_cache_line, 8000);
        const double chain_us = time_us(multiply_in_a_chain, 1000);
        const double side_us = time_us(add_side_by_side, 2000);
        const double long_us = time_us(long_allreduce, 20);
        if (rank == 0)
            printf("{\"short\":%f,\"long\":%f,\"line\":%f,\"chain\":%f,\"side\":%f}\n", short_us,
                   long_us, line_us, chain_us, side_us);
        goes_on = clock_now_ms() < end_ms;
        require(muster_broadcast(world, &goes_on, 1, MUSTER_I32, 0, &error) == MUSTER_OK);
    }
    muster_comm_free(world);
    require(muster_node_finish(node, &error) == MUSTER_OK);
    muster_node_free(node);
    return EXIT_SUCCESS;
}
