#include "client/cli/run/terminal.h"

#include <sys/stat.h>
#include <unistd.h>

/* While we are in the background, the modes belong to the shell or to another job. */
static bool is_in_background(void)
{
    const pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

struct terminal terminal_save(void)
{
    struct terminal terminal = {0};
    terminal.is_saved = !is_in_background() && tcgetattr(STDIN_FILENO, &terminal.modes) == 0;
    return terminal;
}

void terminal_restore(const struct terminal *terminal, bool has_run_failed)
{
    /* After a successful run into a pipe, changed modes are more likely a pager's, which still
     * needs them. */
    struct stat output;
    const bool is_piped = fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode);
    if (terminal->is_saved && !is_in_background() && (has_run_failed || !is_piped))
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal->modes);
}
