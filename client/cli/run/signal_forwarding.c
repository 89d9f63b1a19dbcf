#include "client/cli/run/signal_forwarding.h"

#include <signal.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

/* Time for a wrapper whose program has ended to exit with that program's status. */
enum {
    WRAPPER_EXIT_MS = 500
};

void forwarding_init(struct forwarding *forwarding, pid_t pid)
{
    struct settings settings;
    settings_init(&settings);
    settings_read_variables(&settings, NULL);
    *forwarding =
        (struct forwarding){.group = pid, .claim = rank_claim_name(&settings, SETTING_NODE_ID)};
}

/* Reads the process anew. Returns false if it has ended, even if another now has its pid. */
static bool refresh(struct process_info *process)
{
    struct process_info now;
    if (!process_info_read(process->pid, &now) || now.start_ticks != process->start_ticks ||
        now.state == 'Z')
        return false;
    *process = now;
    return true;
}

/* Finds the process that holds the rank's claim. The result is remembered, because each look-up
 * takes a place in the backlog of the claim's socket. */
static bool find_holder(struct forwarding *forwarding)
{
    if (refresh(&forwarding->holder))
        return true;
    struct claim_holder holder;
    if (rank_claim_find(&forwarding->claim, &holder, NULL) == MUSTER_OK && holder.exists &&
        process_branch_of(getpid(), holder.pid) != 0 &&
        process_info_read(holder.pid, &forwarding->holder))
        return true;
    forwarding->holder.pid = 0;
    return false;
}

static bool catches(const struct process_info *process, int signal)
{
    return (process->caught_signals >> (signal - 1) & 1) != 0;
}

static bool is_shell(pid_t pid)
{
    static const char *const shells[] = {"sh",   "ash", "bash",  "busybox", "csh",  "dash",
                                         "fish", "ksh", "ksh93", "mksh",    "tcsh", "zsh"};
    char link[32] = "";
    struct path program = {""};
    text_append(link, sizeof link, "/proc/%d/exe", pid);
    if (readlink(link, program.text, sizeof program.text - 1) <= 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (strcmp(basename(program.text), shells[i]) == 0)
            return true;
    }
    return false;
}

/* Counts the programs that handle the signal, among `process` and, if it is a shell, the programs
 * that it runs. Leaves one of them in `found`. */
static int count_catchers(const struct process_info *process, int signal,
                          struct process_info *found)
{
    if (!is_shell(process->pid)) {
        if (!catches(process, signal))
            return 0;
        *found = *process;
        return 1;
    }
    int count = 0;
    DIR *processes = opendir("/proc");
    if (processes == NULL)
        return 0;
    for (struct process_info child; process_info_next(processes, &child);) {
        if (child.parent == process->pid)
            count += count_catchers(&child, signal, found);
    }
    closedir(processes);
    return count;
}

static bool is_user_signal(int signal)
{
    return signal == SIGUSR1 || signal == SIGUSR2;
}

static bool find_program(struct forwarding *forwarding, pid_t pid, int signal,
                         struct process_info *program)
{
    if (find_holder(forwarding)) {
        *program = forwarding->holder;
        return true;
    }
    struct process_info launched;
    if (!process_info_read(pid, &launched))
        return false;
    const int count = count_catchers(&launched, signal, program);
    if (count > 0)
        return count == 1;
    /* A shell runs a trap only after its current command. That suits a warning such as SIGUSR1, but
     * a signal to stop must end the command too. */
    *program = launched;
    return is_user_signal(signal) && catches(&launched, signal);
}

void forwarding_signal_all(struct forwarding *forwarding, pid_t pid, int signal)
{
    /* Programs such as timeout and setsid start a process group of their own. */
    const struct process_info *program = find_holder(forwarding)           ? &forwarding->holder
                                         : refresh(&forwarding->recipient) ? &forwarding->recipient
                                                                           : NULL;
    kill(-forwarding->group, signal);
    if (pid > 0 && getpgid(pid) != forwarding->group)
        kill(pid, signal);
    if (program != NULL && program->pid != pid && program->group != forwarding->group)
        kill(program->pid, signal);
}

static void signal_wrappers(const struct process_info *program, int signal)
{
    struct process_info wrapper = *program;
    while (wrapper.parent != getpid() && wrapper.parent > 1 &&
           process_info_read(wrapper.parent, &wrapper)) {
        if (catches(&wrapper, signal))
            kill(wrapper.pid, signal);
    }
}

void forwarding_pass(struct forwarding *forwarding, pid_t pid, int signal)
{
    struct process_info program;
    const bool has_program = find_program(forwarding, pid, signal, &program);
    if (has_program)
        forwarding->recipient = program;
    if (!has_program || signal == SIGINT || signal == SIGQUIT) {
        forwarding_signal_all(forwarding, pid, signal);
        return;
    }
    kill(program.pid, signal);
    if (is_user_signal(signal))
        signal_wrappers(&program, signal);
    else
        forwarding->deferred_signal = signal;
}

void forwarding_tick(struct forwarding *forwarding, pid_t pid)
{
    if (forwarding->deferred_signal == 0 || refresh(&forwarding->recipient))
        return;
    if (forwarding->deferred_at_ms == 0)
        forwarding->deferred_at_ms = clock_now_ms() + WRAPPER_EXIT_MS;
    if (clock_now_ms() < forwarding->deferred_at_ms)
        return;
    forwarding_signal_all(forwarding, pid, forwarding->deferred_signal);
    forwarding->deferred_signal = 0;
    forwarding->deferred_at_ms = 0;
}

pid_t forwarding_find_successor(const struct forwarding *forwarding)
{
    /* A zombie counts, since its status is the rank's and has not been collected yet. */
    struct process_info now;
    const bool exists = process_info_read(forwarding->recipient.pid, &now) &&
                        now.start_ticks == forwarding->recipient.start_ticks;
    return exists ? process_branch_of(getpid(), now.pid) : 0;
}

bool forwarding_is_in_debugger(struct forwarding *forwarding, pid_t pid)
{
    if (find_holder(forwarding))
        return forwarding->holder.state == 't';
    struct process_info launched;
    return process_info_read(pid, &launched) && launched.state == 't';
}
