#include "client/cli/run/ranks.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/run/children.h"
#include "client/cli/run/variables.h"
#include "client/node/target.h"
#include "common/base/clock.h"

/* Ranks that wake each other tend to be moved onto one core, where each must wait for the other's
 * turn. False if there are too few cores for each to have its own. */
static bool choose_cores(const struct launch *launch, int local, cpu_set_t *cores)
{
    if (!launch->binds || sched_getaffinity(0, sizeof *cores, cores) != 0 ||
        CPU_COUNT(cores) < launch->count)
        return false;
    const int count = CPU_COUNT(cores);
    int seen = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, cores) && seen++ * launch->count / count != local)
            CPU_CLR(core, cores);
    }
    return true;
}

static muster_status start_one(struct ranks *ranks, const struct launch *launch, int local,
                               muster_error *error)
{
    struct rank *rank = &ranks->items[local];
    if (!variables_export_rank(launch, local, rank->restarts))
        return error_no_memory(error);

    cpu_set_t cores;
    const struct child_options options = {
        .arguments = launch->command,
        .mask = &launch->original_mask,
        .keeps_input = local == 0,
        .output = rank->output,
        .errors = rank->errors,
        .cores = choose_cores(launch, local, &cores) ? &cores : NULL,
    };
    const muster_status status = child_start(&options, &rank->pid, error);
    if (status == MUSTER_OK)
        ranks->running++;
    else
        rank->pid = 0;
    return status;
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

muster_status ranks_start(struct ranks *ranks, const struct launch *launch, struct relay *relay,
                          muster_error *error)
{
    *ranks = (struct ranks){calloc((size_t)launch->count, sizeof(struct rank))};
    muster_status status = ranks->items != NULL && variables_export_shared(launch)
                               ? MUSTER_OK
                               : error_no_memory(error);
    while (status == MUSTER_OK && ranks->count < launch->count) {
        const int local = ranks->count++;
        struct rank *rank = &ranks->items[local];
        rank->output = relay_open(relay, local, STDOUT_FILENO);
        rank->errors = relay_open(relay, local, STDERR_FILENO);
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
        *rank = (struct rank){rank->pid, .restarts = rank->restarts, rank->output, rank->errors};
    return status;
}

void ranks_signal_one(const struct ranks *ranks, int local, int signal)
{
    const pid_t pid = ranks->items[local].pid;
    /* A rank may have moved to another group, leaving its own empty. */
    if (pid > 0 && (kill(-pid, signal) != 0 || getpgid(pid) != pid))
        kill(pid, signal);
}

void ranks_signal(const struct ranks *ranks, int signal)
{
    for (int local = 0; local < ranks->count; local++)
        ranks_signal_one(ranks, local, signal);
}

void ranks_pass_signal(struct ranks *ranks, const struct launch *launch UNUSED, int signal)
{
    ranks_signal(ranks, signal);
}

void ranks_tick(struct ranks *ranks UNUSED, const struct launch *launch UNUSED)
{
}

bool ranks_is_in_debugger(const struct ranks *ranks UNUSED, const struct launch *launch UNUSED,
                          int local UNUSED)
{
    return false;
}

void ranks_note_end(struct ranks *ranks, pid_t pid, int wait_status, bool was_stopped_by_us)
{
    for (struct rank *rank = ranks->items; rank < ranks->items + ranks->count; rank++) {
        if (rank->pid != pid)
            continue;
        rank->pid = 0;
        rank->wait_status = wait_status;
        rank->ended_ns = clock_now_ns();
        ranks->running--;
        rank->is_undecided = wait_status != 0 && !was_stopped_by_us;
        if (rank->is_undecided)
            rank->failure_order = ++ranks->failures;
        /* What it leaves behind must not run beside its next start. */
        if (rank->is_undecided && rank->output >= 0)
            kill(-pid, SIGKILL);
    }
}

int ranks_find_culprit(const struct ranks *ranks, const struct job_news *news)
{
    /* Being deserted makes a rank give up, not crash. */
    const int lost = news->first_cause_local_rank;
    const bool has_crashed = lost >= 0 && WIFSIGNALED(ranks->items[lost].wait_status);
    const int named[] = {has_crashed ? -1 : news->deserter_local_rank, lost};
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
