#include "client/cli/run/ranks.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/run/binding.h"
#include "client/cli/run/children.h"
#include "client/cli/run/variables.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/clock.h"
#include "common/base/text.h"

/* Chooses each rank's cores, and the size of the thread pools that OpenMP, MKL and OpenBLAS start.
 */
static bool share_cores(struct ranks *ranks, const struct launch *launch)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        CPU_ZERO(&allowed);
    struct topology topology;
    topology_read("", &allowed, &topology);
    cpu_set_t *shares = calloc((size_t)launch->count, sizeof *shares);
    if (shares == NULL)
        return false;
    const bool is_bound = launch->binds && binding_plan(&topology, launch->count, shares);
    for (int local = 0; is_bound && local < launch->count; local++)
        ranks->items[local].cores = shares[local];
    char threads[16] = "";
    text_append(threads, sizeof threads, "%d",
                binding_thread_count(&topology, launch->count, is_bound ? shares : NULL));
    free(shares);
    const char *stated = getenv("OMP_NUM_THREADS");
    return (stated != NULL && stated[0] != '\0') || setenv("OMP_NUM_THREADS", threads, 1) == 0;
}

static muster_status start_one(struct ranks *ranks, const struct launch *launch, int local,
                               muster_error *error)
{
    struct rank *rank = &ranks->items[local];
    if (!variables_export_rank(launch, local, rank->restarts))
        return error_no_memory(error);

    const struct child_options options = {
        .arguments = launch->command,
        .mask = &launch->original_mask,
        /* A debugger may prompt on any rank, but piped input must have one reader. */
        .keeps_input = local == 0 || isatty(STDIN_FILENO),
        .output = rank->output,
        .errors = rank->errors,
        .cores = CPU_COUNT(&rank->cores) > 0 ? &rank->cores : NULL,
    };
    const muster_status status = child_start(&options, &rank->pid, error);
    if (status != MUSTER_OK) {
        rank->pid = 0;
        return status;
    }
    ranks->running++;
    forwarding_init(&rank->forwarding, rank->pid);
    return MUSTER_OK;
}

static void close_outputs(struct rank *rank)
{
    if (rank->output >= 0)
        close(rank->output);
    if (rank->errors >= 0)
        close(rank->errors);
    rank->output = rank->errors = -1;
}

void ranks_close_outputs(struct ranks *ranks)
{
    for (int local = 0; local < ranks->count; local++)
        close_outputs(&ranks->items[local]);
}

muster_status ranks_start(struct ranks *ranks, const struct launch *launch,
                          struct output_copier *copier, muster_error *error)
{
    *ranks = (struct ranks){calloc((size_t)launch->count, sizeof(struct rank))};
    muster_status status =
        ranks->items != NULL && share_cores(ranks, launch) && variables_export_shared(launch)
            ? MUSTER_OK
            : error_no_memory(error);
    while (status == MUSTER_OK && ranks->count < launch->count) {
        const int local = ranks->count++;
        struct rank *rank = &ranks->items[local];
        rank->output = output_copier_open(copier, local, STDOUT_FILENO);
        rank->errors = output_copier_open(copier, local, STDERR_FILENO);
        status = rank->output >= 0 && rank->errors >= 0
                     ? start_one(ranks, launch, local, error)
                     : error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno,
                                    "make pipes for local rank %d (see ulimit -n)", local);
        if (launch->restarts == 0)
            close_outputs(rank);
    }
    return status;
}

muster_status ranks_restart(struct ranks *ranks, const struct launch *launch, int local,
                            const char *run_id, muster_error *error)
{
    struct rank *rank = &ranks->items[local];
    if (setenv(RESTARTED_RUN_VARIABLE, run_id, 1) != 0)
        return error_no_memory(error);
    rank->restarts++;
    const muster_status status = start_one(ranks, launch, local, error);
    if (status == MUSTER_OK)
        *rank = (struct rank){.pid = rank->pid,
                              .restarts = rank->restarts,
                              .output = rank->output,
                              .errors = rank->errors,
                              .forwarding = rank->forwarding,
                              .cores = rank->cores};
    return status;
}

void ranks_signal_one(const struct ranks *ranks, int local, int signal)
{
    struct rank *rank = &ranks->items[local];
    if (rank->pid > 0)
        forwarding_signal_all(&rank->forwarding, rank->pid, signal);
}

void ranks_signal(const struct ranks *ranks, int signal)
{
    for (int local = 0; local < ranks->count; local++)
        ranks_signal_one(ranks, local, signal);
}

void ranks_pass_signal(struct ranks *ranks, const struct launch *launch UNUSED, int signal)
{
    for (struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        if (rank->pid > 0)
            forwarding_pass(&rank->forwarding, rank->pid, signal);
    }
}

void ranks_tick(struct ranks *ranks, const struct launch *launch UNUSED)
{
    for (struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++)
        forwarding_tick(&rank->forwarding, rank->pid);
}

bool ranks_is_in_debugger(const struct ranks *ranks, const struct launch *launch UNUSED, int local)
{
    struct rank *rank = &ranks->items[local];
    return rank->pid > 0 && forwarding_is_in_debugger(&rank->forwarding, rank->pid);
}

void ranks_note_end(struct ranks *ranks, pid_t pid, int wait_status, bool was_stopped_by_us)
{
    for (struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        if (rank->pid != pid)
            continue;
        rank->pid = forwarding_find_successor(&rank->forwarding);
        if (rank->pid != 0)
            continue;
        rank->wait_status = wait_status;
        rank->ended_ns = clock_now_ns();
        ranks->running--;
        rank->is_undecided = wait_status != 0 && !was_stopped_by_us;
        if (rank->is_undecided)
            rank->failure_order = ++ranks->failures;
        /* Kill what the failed rank left behind, which must not run beside its next start. */
        if (rank->is_undecided && rank->output >= 0)
            kill(-rank->forwarding.group, SIGKILL);
    }
}

int ranks_find_first_failure(const struct ranks *ranks, const struct job_snapshot *snapshot)
{
    /* A rank whose peer left early gives up with an error, and does not crash. So a crash is a
     * failure of the rank's own. */
    const int lost = snapshot->first_cause_local_rank;
    const bool has_crashed = lost >= 0 && WIFSIGNALED(ranks->items[lost].wait_status);
    const int named[] = {has_crashed ? -1 : snapshot->early_leaver_local_rank, lost};
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        if (named[i] >= 0 && ranks->items[named[i]].failure_order > 0)
            return named[i];
    }
    int first = -1;
    for (int local = 0; local < ranks->count; local++) {
        const int order = ranks->items[local].failure_order;
        if (order > 0 && (first < 0 || order < ranks->items[first].failure_order))
            first = local;
    }
    return first;
}
