/* The description of one launch, which all files of `muster run` share.
 *
 * Processes. `muster run` is two processes. The front process (command.c), which the user started,
 * only passes signals on, as bytes over a descriptor. The supervisor (supervisor.c), in a session
 * of its own, is the parent of the ranks and, if no scheduler was given, of a private scheduler.
 * Both adopt orphans, and whichever outlives the other kills all that remain; so killing either
 * one, even with SIGKILL, leaves nothing behind. With torchrun's --max-restarts, the front process
 * starts a new supervisor for each attempt.
 *
 * Phases. The supervisor's event loop (phases.c) moves through these:
 *
 * - WAITING: the launcher has asked the scheduler for ranks (launch_stream.c). No rank has started.
 * - RUNNING: the ranks run. The launcher reports their exits (reporter.c) and polls the job
 *   (job_watch.c). After each poll, recovery.c restarts ranks, carries on without them, or decides
 *   to stop, as the job's failure policy demands.
 * - GRACE: the launch must stop. The remaining ranks get a moment to notice the failure and print
 *   their own errors.
 * - FETCHING_CAUSE: the launcher sends its reports and asks which failure came first. It does that
 *   before it stops any rank, since that would add failures of its own making.
 * - STOPPING: the ranks have had SIGTERM, and get SIGKILL after --kill-after.
 * - SIGNALLED: the user's signal to stop has been passed on. This follows RUNNING, or GRACE if no
 *   rank here has failed. SIGKILL follows after `stop_after_ms`, or on a second signal.
 * - BARRIER: in a launch that runs attempts, the ranks here have succeeded, and the launcher waits
 *   for the other hosts, since a failure there needs these ranks again.
 *
 * Ctrl-Z is not a phase: it stops the ranks and the timer of the current phase until SIGCONT. When
 * the loop ends, the supervisor kills what is left, tells the scheduler, drains the ranks' output
 * (output.c), and exits with the status that launch_result.c chooses. */
#pragma once

#include <signal.h>

#include "common/base/file.h"
#include "common/config/settings.h"

/* What a supervisor leaves for the front process, and so for the next supervisor. It is in shared
 * memory. */
struct attempt_record {
    int number;                             /* How many attempts came before this one. */
    char id[LIMIT_NAME_BYTES + 1];          /* The attempt's id, which the scheduler gives. */
    char previous_id[LIMIT_NAME_BYTES + 1]; /* Empty in this launcher's first attempt. */
    int launcher_count;
    bool may_restart; /* The attempt failed, and another attempt may succeed. */
};

struct launch {
    struct settings settings;
    char **command;
    const char *program; /* What the user named: the command, or the script that Python runs. */
    int count;           /* How many ranks this launcher starts. */
    int restarts;        /* How often each rank may be restarted. */
    /* The launchers of all hosts succeed, fail and start again together, as under torchrun. */
    bool runs_attempts;
    int max_restarts;    /* How often the whole launch may be restarted. */
    int least_processes; /* The fewest workers that an attempt starts with, or 0 for all. */
    struct attempt_record *attempt;
    bool tags_lines;
    bool binds;
    bool keeps_gloo;            /* PyTorch groups that name gloo keep the real, unencrypted Gloo. */
    int host_number;            /* From --node-rank, or -1. */
    const char *master_address; /* From --master-addr, or NULL. */
    int master_port;            /* From --master-port, or 0. */
    int64_t kill_after_ms;      /* From the SIGTERM that follows a rank's failure until SIGKILL. */
    int64_t stop_after_ms;      /* From the user's signal to stop until SIGKILL. */
    char id[LIMIT_NAME_BYTES + 1];
    /* Together with a rank's restart count, this makes the launcher id of the rank's process. */
    char nonce[16 + 1];
    struct placement *placement; /* NULL until the supervisor has made it. */
    bool is_private;
    struct path directory; /* The directory of a private run. */
    sigset_t original_mask;
};

static inline bool launch_is_stop_signal(int signal)
{
    return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}
