/* Starting processes, and making sure that they end. */
#pragma once

#include <sched.h>
#include <signal.h>
#include <stdbool.h>

#include "common/base/error.h"

struct child_options {
    char *const *arguments;
    const sigset_t *mask;
    bool keeps_input; /* Otherwise it reads /dev/null. */
    int output;       /* -1 to inherit, for both. */
    int errors;
    const cpu_set_t *cores; /* NULL to inherit. */
};

/* In a process group of its own, and bound to die with this process, which must call this from its
 * main thread. It gets this process's environment. If the program cannot be run, os_errno says why.
 */
muster_status child_start(const struct child_options *options, pid_t *pid, muster_error *error);

/* Makes orphaned descendants our children. */
void children_adopt(void);

/* Kills and reaps every descendant. */
void children_kill_all(void);

/* As a shell would give it: the exit status, or 128 plus the signal. */
int child_exit_status(int wait_status);

/* "exited with status 3", "was killed by signal 9 (Killed)". */
struct ending_text {
    char text[96];
};
struct ending_text child_describe_end(int wait_status);
