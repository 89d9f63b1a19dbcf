/* What /proc says about processes. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process_info {
    pid_t pid;
    pid_t parent;
    pid_t group;
    char state;              /* As ps shows it: 't' is a tracing stop, and 'Z' a zombie. */
    int64_t start_ticks;     /* Tells the process from a later one with the same pid. */
    uint64_t caught_signals; /* Bit N - 1 is set if signal N, up to 31, has a handler. */
};

/* Returns false if there is no such process, or if /proc hides it. */
bool process_info_read(pid_t pid, struct process_info *info);

/* Reads the next process from `listing`, which is an opened /proc. Returns false at the end. */
bool process_info_next(DIR *listing, struct process_info *info);

/* Returns the child of `ancestor` that is `pid` or has it as a descendant, or 0 if none does. */
pid_t process_branch_of(pid_t ancestor, pid_t pid);
