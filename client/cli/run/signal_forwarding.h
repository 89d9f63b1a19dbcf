/* Decides which of a rank's processes get a signal.
 *
 * What the launcher starts may be a wrapper, such as a shell script, and the program beneath it may
 * have children of its own, such as a data loader's workers. A program that is warned of
 * pre-emption needs both to live while it saves a checkpoint. So SIGTERM, SIGHUP, SIGUSR1 and
 * SIGUSR2 go to the program alone. That is the process that has joined the job; or, if none has,
 * the one that handles the signal, looking through shells. If there is no such process, the whole
 * process group gets the signal. SIGINT and SIGQUIT always go to the group, as they would from a
 * terminal.
 *
 * `pid` is always the launcher's child that stands for the rank. */
#pragma once

#include "client/process/process_info.h"
#include "client/process/rank_claim.h"

struct forwarding {
    pid_t group;
    struct claim_name claim;
    /* The process that held the rank's claim when last seen; its pid may be 0. */
    struct process_info holder;
    struct process_info recipient; /* The program that got the last signal; its pid may be 0. */
    int deferred_signal;    /* The signal that the group gets once the recipient has ended, or 0. */
    int64_t deferred_at_ms; /* The time for the deferred signal; 0 while the recipient lives. */
};

/* Call this while the launcher's environment is still the one that the rank was started with. */
void forwarding_init(struct forwarding *forwarding, pid_t pid);

/* Sends the signal to the process group, and to the rank's program if that has left the group. */
void forwarding_signal_all(struct forwarding *forwarding, pid_t pid, int signal);

/* Sends the signal as described above. Wrappers that handle SIGUSR1 or SIGUSR2 get those too. */
void forwarding_pass(struct forwarding *forwarding, pid_t pid, int signal);

/* Once the program has ended after SIGTERM or SIGHUP, gives that signal to the rest of the group,
 * so that a wrapper does not go on to its next command. `pid` is 0 if the rank has ended. */
void forwarding_tick(struct forwarding *forwarding, pid_t pid);

/* For when the launcher's child has ended. If a program that got a signal still runs, returns the
 * adopted child of the launcher that is or contains that program. Otherwise returns 0. */
pid_t forwarding_find_successor(const struct forwarding *forwarding);

bool forwarding_is_in_debugger(struct forwarding *forwarding, pid_t pid);
