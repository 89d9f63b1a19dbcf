/* `muster run` is two processes. The front, which the user started, only passes signals on. The
 * supervisor, in a session of its own, is the parent of the ranks and of the private scheduler.
 * Both adopt orphans, and whichever outlives the other clears everything away; so killing either
 * one, even with SIGKILL, leaves nothing behind.
 *
 * With torchrun's --max-restarts, the front starts a new supervisor for each attempt. */
#pragma once

#include <signal.h>

#include "common/base/file.h"
#include "common/config/settings.h"

/* What a supervisor leaves for the front, and so for the next one. It is in shared memory. */
struct attempt_record {
    int number;                             /* How many attempts came before this one. */
    char id[LIMIT_NAME_BYTES + 1];          /* From the scheduler. */
    char previous_id[LIMIT_NAME_BYTES + 1]; /* Empty for this launcher's first. */
    int launcher_count;
    bool may_restart; /* It failed in a way that another attempt may get over. */
};

struct launch {
    struct settings settings;
    char **command;
    const char *program; /* What the user named: the command, or the script that Python runs. */
    int count;
    int restarts; /* Of each rank. */
    /* The launchers of all hosts succeed, fail and start again together, as under torchrun. */
    bool runs_attempts;
    int max_restarts;    /* Of the whole launch. */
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
    char nonce[16 + 1]; /* With a rank's count of restarts, it makes its process's launcher id. */
    struct placement *placement; /* NULL until the supervisor has made it. */
    bool is_private;
    struct path directory; /* Of a private run. */
    sigset_t original_mask;
};

static inline bool launch_is_stop_signal(int signal)
{
    return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT;
}
