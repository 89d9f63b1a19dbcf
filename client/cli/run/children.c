#include "client/cli/run/children.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/process/process_info.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

/* How long to wait for killed processes, since freeing a large one's memory takes a while. A
 * process that is stuck in the kernel is left behind. */
enum {
    KILL_MS = 10000
};

static bool redirect(int from, int to)
{
    return from < 0 || dup2(from, to) == to;
}

static _Noreturn void exec_child(const struct child_options *options, pid_t parent, int report)
{
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, options->mask, NULL);
    if (options->cores != NULL)
        sched_setaffinity(0, sizeof *options->cores, options->cores);
    if (getppid() == parent &&
        (options->keeps_input || redirect(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO)) &&
        redirect(options->output, STDOUT_FILENO) && redirect(options->errors, STDERR_FILENO))
        execvp(options->arguments[0], options->arguments);
    const int failure = errno;
    file_write_all(report, &failure, sizeof failure);
    _exit(127);
}

muster_status child_start(const struct child_options *options, pid_t *pid, muster_error *error)
{
    /* A successful exec closes this pipe; a failed one leaves errno in it. */
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "start %s",
                            options->arguments[0]);
    const pid_t parent = getpid();
    *pid = fork();
    if (*pid == 0)
        exec_child(options, parent, report[1]);

    int failure = *pid < 0 ? errno : 0;
    close(report[1]);
    if (*pid > 0 && read(report[0], &failure, sizeof failure) != sizeof failure)
        failure = 0;
    close(report[0]);
    return failure == 0 ? MUSTER_OK
                        : error_system(error, MUSTER_FAILED_PRECONDITION, failure, "start %s",
                                       options->arguments[0]);
}

void children_adopt(void)
{
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

/* A child's pid stays its own until we reap it, so this cannot kill an unrelated process. */
static void kill_own_children(void)
{
    DIR *processes = opendir("/proc");
    if (processes == NULL)
        return;
    for (struct process_info info; process_info_next(processes, &info);) {
        if (info.parent == getpid())
            kill(info.pid, SIGKILL);
    }
    closedir(processes);
}

void children_kill_all(void)
{
    /* Killing our children orphans theirs, which we then adopt and kill in the next pass. */
    const int64_t deadline_ms = clock_now_ms() + KILL_MS;
    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && clock_now_ms() < deadline_ms) {
        if (reaped == 0) {
            kill_own_children();
            poll(NULL, 0, 1);
        }
    }
}

int child_exit_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

struct ending_text child_describe_end(int wait_status)
{
    struct ending_text out = {""};
    if (WIFSIGNALED(wait_status))
        text_append(out.text, sizeof out.text, "was killed by signal %d (%s)",
                    WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    else
        text_append(out.text, sizeof out.text, "exited with status %d", WEXITSTATUS(wait_status));
    return out;
}
