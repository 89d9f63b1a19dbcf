#include "client/cli/run/gloo_guard.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/parse.h"

enum {
    ANSWER_WITHIN_S = 10,
    EXIT_REAL_GLOO = 77
};

/* The package looks for this value too. */
#define MISSING_TRANSPORT "needs-muster-package"

/* The script that asks an interpreter whether it has torch and muster. It imports neither, so it
 * takes only as long as Python's start. It tests `origin`, which a mere directory with a package's
 * name lacks. */
static const char question[] =
    "import importlib.util, os\n"
    "def has(name): return getattr(importlib.util.find_spec(name), 'origin', None)\n"
    "is_kept = os.getenv('MUSTER_KEEP_GLOO', '').strip().lower() in ('1', 'true', 'yes', 'on')\n"
    "is_loaded = has('muster') and os.getenv('TORCH_DEVICE_BACKEND_AUTOLOAD', '1') == '1'\n"
    "os._exit(77 if has('torch') and not is_loaded and not is_kept else 0)\n";

static bool is_interpreter(const char *program)
{
    const char *slash = strrchr(program, '/');
    const char *name = slash != NULL ? slash + 1 : program;
    return strcmp(name, "python") == 0 || fnmatch("python3*", name, 0) == 0;
}

/* Asks the interpreter whether its PyTorch would use the real Gloo. Returns false if it gives no
 * answer in time. */
static bool would_use_real_gloo(const char *interpreter, const sigset_t *mask)
{
    const pid_t child = fork();
    if (child == 0) {
        const int null = open("/dev/null", O_RDWR);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(null, fd);
        sigprocmask(SIG_SETMASK, mask, NULL);
        alarm(ANSWER_WITHIN_S);
        execlp(interpreter, interpreter, "-c", question, (char *)NULL);
        _exit(EXIT_FAILURE);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) &&
           WEXITSTATUS(status) == EXIT_REAL_GLOO;
}

static bool accepts_command(const struct launch *launch)
{
    const char *interpreter = launch->command[0];
    if (launch->keeps_gloo || !is_interpreter(interpreter) ||
        !would_use_real_gloo(interpreter, &launch->original_mask))
        return true;
    fprintf(stderr,
            "muster run: the PyTorch of %s does not load Muster, so Gloo's traffic would be "
            "unencrypted. Install the package muster-runtime there, and leave "
            "TORCH_DEVICE_BACKEND_AUTOLOAD on; or give --keep-gloo.\n",
            interpreter);
    return launch->is_private;
}

static bool is_guarded(const struct launch *launch)
{
    const char *variable = getenv("MUSTER_KEEP_GLOO");
    bool keeps = false;
    if (variable != NULL)
        parse_boolean(variable, &keeps, NULL);
    return !launch->is_private && !launch->keeps_gloo && !keeps;
}

static bool export_variables(const struct launch *launch)
{
    if (launch->keeps_gloo && setenv("MUSTER_KEEP_GLOO", "1", 1) != 0)
        return false;
    /* Gloo's own TLS is the one transport that needs no guard. */
    const char *transport = getenv("GLOO_DEVICE_TRANSPORT");
    if (transport != NULL && strcmp(transport, "TCP_TLS") == 0)
        return true;
    if (is_guarded(launch))
        return setenv("GLOO_DEVICE_TRANSPORT", MISSING_TRANSPORT, 1) == 0;
    /* If a guarded rank started this launcher, remove the guard that we inherited. */
    return transport == NULL || strcmp(transport, MISSING_TRANSPORT) != 0 ||
           unsetenv("GLOO_DEVICE_TRANSPORT") == 0;
}

bool gloo_guard_set_up(const struct launch *launch)
{
    if (!accepts_command(launch))
        return false;
    const bool is_set = export_variables(launch);
    if (!is_set)
        fprintf(stderr, "muster run: out of memory\n");
    return is_set;
}

void gloo_guard_advise(const struct launch *launch, const struct ranks *ranks,
                       const struct job_snapshot *snapshot, struct output_copier *copier)
{
    const int local = ranks_find_first_failure(ranks, snapshot);
    /* Python exits with 1 on an exception. */
    if (local >= 0 && is_guarded(launch) && !is_interpreter(launch->command[0]) &&
        snapshot->nodes[local].presence == PRESENCE_ABSENT &&
        ranks->items[local].wait_status == W_EXITCODE(1, 0))
        output_copier_print(
            copier, "if the error is \"unsupported gloo device\", that PyTorch does not load "
                    "Muster: install the package muster-runtime there, or give --keep-gloo");
}
