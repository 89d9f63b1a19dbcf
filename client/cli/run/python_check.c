#include "client/cli/run/python_check.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ANSWER_WITHIN_S = 10,
    EXIT_REAL_GLOO = 77
};

/* It imports neither package, so it takes only as long as Python's start. A mere directory of the
 * name has no origin. */
static const char question[] =
    "import importlib.util, os\n"
    "def has(name): return getattr(importlib.util.find_spec(name), 'origin', None)\n"
    "is_kept = os.getenv('MUSTER_KEEP_GLOO', '').strip().lower() in ('1', 'true', 'yes', 'on')\n"
    "is_loaded = has('muster') and os.getenv('TORCH_DEVICE_BACKEND_AUTOLOAD', '1') == '1'\n"
    "os._exit(77 if has('torch') and not is_loaded and not is_kept else 0)\n";

bool python_check_is_interpreter(const char *program)
{
    const char *slash = strrchr(program, '/');
    const char *name = slash != NULL ? slash + 1 : program;
    return strcmp(name, "python") == 0 || fnmatch("python3*", name, 0) == 0;
}

bool python_check_would_use_real_gloo(const char *interpreter, const sigset_t *mask)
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
