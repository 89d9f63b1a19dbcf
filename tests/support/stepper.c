/* An elastic program that checks every sum and every copy of its state. It steps until SIGUSR1, and
 * leaves on SIGTERM. It prints a line of JSON for each new world and each failure.
 * Usage: stepper [COUNT [PAUSE_US [STEPS]]]. A wrong result ends it with status 3. */
#include <inttypes.h>
#include <muster/muster.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"

struct state {
    uint64_t step;
    /* The total of every step's sum, divided so that it does not depend on the world's size. */
    uint64_t total;
    uint64_t is_done;
};

static muster_node *_Atomic node;
static volatile sig_atomic_t should_stop;
static muster_error error;
static struct state state;
static uint64_t *values;
static size_t count = 1000;
static unsigned pause_us = 1000;
static uint64_t last_step = UINT64_MAX;

static void on_signal(int signal)
{
    if (signal == SIGTERM && node == NULL)
        _exit(0);
    if (signal == SIGTERM)
        muster_node_request_leave(node); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
    else
        should_stop = 1;
}

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "wrong %s at step %" PRIu64 "\n", what, state.step);
    _exit(3);
}

static void say(const char *what, const muster_comm *world, muster_status status)
{
    printf("{\"what\":\"%s\",\"ns\":%" PRId64 ",\"rank\":%d,\"size\":%d,\"step\":%" PRIu64
           ",\"status\":\"%s\",\"reason\":%d,\"blamed\":%d,\"message\":\"",
           what, clock_now_ns(), muster_comm_rank(world), muster_comm_size(world), state.step,
           muster_status_name(status), status != MUSTER_OK ? error.reason : 0, error.rank);
    for (const char *at = status != MUSTER_OK ? error.message : ""; *at != '\0'; at++)
        printf(*at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    printf("\"}\n");
    fflush(stdout);
}

/* Runs one step's allreduce and checks it. The last element counts the ranks that were told to
 * stop. */
static muster_status add_up(muster_comm *world)
{
    const uint64_t size = (uint64_t)muster_comm_size(world);
    const uint64_t rank = (uint64_t)muster_comm_rank(world);
    for (size_t i = 0; i < count; i++)
        values[i] = (state.step + 1 + i) * (rank + 1);
    values[count] = should_stop != 0;
    const muster_status status =
        muster_allreduce(world, values, values, count + 1, MUSTER_U64, MUSTER_SUM, &error);
    for (size_t i = 0; status == MUSTER_OK && i < count; i++)
        require(values[i] == (state.step + 1 + i) * size * (size + 1) / 2, "sum");
    return status;
}

static muster_status work(muster_comm *world)
{
    const uint64_t size = (uint64_t)muster_comm_size(world);
    muster_progress progress = {sizeof progress};
    muster_commit commit = {sizeof commit};
    require(muster_comm_progress(world, &progress, NULL) == MUSTER_OK &&
                progress.is_behind == (state.step < progress.step),
            "progress");
    muster_status status = muster_comm_sync_state(world, &state, sizeof state, &error);
    require(status != MUSTER_OK || state.step == progress.step, "copy");
    for (bool is_new = true; status == MUSTER_OK && !commit.is_resize_due && !state.is_done;
         is_new = false) {
        require(state.total == state.step * (state.step + 1) / 2, "state");
        status = add_up(world);
        if (status == MUSTER_OK && is_new)
            say("world", world, status);
        if (status == MUSTER_OK)
            status = muster_comm_commit(world, 1, &commit, &error);
        if (status != MUSTER_OK)
            break;
        state.total += values[0] * 2 / (size * (size + 1));
        require(commit.is_committed && commit.step == ++state.step, "commit");
        state.is_done = values[count] > 0 || state.step == last_step;
        if (pause_us > 0)
            usleep(pause_us);
    }
    return status;
}

int main(int argc, char **argv)
{
    count = argc > 1 ? strtoul(argv[1], NULL, 10) : count;
    pause_us = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : pause_us;
    last_step = argc > 3 ? strtoul(argv[3], NULL, 10) : last_step;
    values = calloc(count + 1, sizeof *values);
    require(values != NULL && count > 0, "count");
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_signal}, NULL);

    muster_node *joined;
    muster_comm *world;
    muster_status status = muster_node_join(NULL, &joined, &error);
    node = joined;
    while (status == MUSTER_OK && !state.is_done &&
           (status = muster_comm_world(joined, NULL, &world, &error)) == MUSTER_OK) {
        status = work(world);
        if (status != MUSTER_OK)
            say("failure", world, status);
        muster_comm_free(world);
        status = status == MUSTER_ABORTED ? MUSTER_OK : status;
    }
    const bool is_good = status == MUSTER_OK || error.reason == MUSTER_REASON_REMOVED ||
                         error.reason == MUSTER_REASON_PEER_FINISHED;
    say("end", NULL, status);
    if (is_good && joined != NULL && (status = muster_node_finish(joined, &error)) != MUSTER_OK)
        say("finish", NULL, status);
    node = NULL;
    muster_node_free(joined);
    free(values);
    return is_good && (joined == NULL || status == MUSTER_OK) ? EXIT_SUCCESS : EXIT_FAILURE;
}
