/* Starts child processes, and makes sure that they end. */
#pragma once

#include <sched.h>
#include <signal.h>
#include <stdbool.h>

#include "common/base/error.h"

struct child_options {
    char *const *arguments;
    const sigset_t *mask;
    bool keeps_input;       /* If false, the child reads /dev/null. */
    int output;             /* The child's standard output, or -1 to inherit ours. */
    int errors;             /* Its standard error, or -1 to inherit ours. */
    const cpu_set_t *cores; /* NULL to inherit. */
};

/* Starts a child in a process group of its own, with this process's environment. The child is
 * killed when this process dies, which requires that the main thread calls this. If the program
 * cannot be run, error->os_errno says why. */
muster_status child_start(const struct child_options *options, pid_t *pid, muster_error *error);

/* Makes orphaned descendants our children. */
void children_adopt(void);

/* Kills and reaps every descendant. */
void children_kill_all(void);

/* Returns the status as a shell would give it: the exit status, or 128 plus the signal. */
int child_exit_status(int wait_status);

/* How a child ended, such as "exited with status 3" or "was killed by signal 9 (Killed)". */
struct ending_text {
    char text[96];
};
struct ending_text child_describe_end(int wait_status);
