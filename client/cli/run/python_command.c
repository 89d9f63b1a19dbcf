#include "client/cli/run/python_command.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether the file starts with "#!". Some file systems mark every file as executable, and execvp
 * would give a script without that line to the shell. */
static bool names_its_interpreter(const char *path)
{
    char start[2] = "";
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const bool has_line =
        read(fd, start, sizeof start) == sizeof start && memcmp(start, "#!", 2) == 0;
    close(fd);
    return has_line;
}

bool python_command_is_script(const char *word)
{
    const char *extension = strrchr(word, '.');
    struct stat about;
    if (extension == NULL || strcmp(extension, ".py") != 0 || stat(word, &about) != 0 ||
        !S_ISREG(about.st_mode))
        return false;
    return strchr(word, '/') == NULL || access(word, X_OK) != 0 || !names_its_interpreter(word);
}

static char *find_interpreter(void)
{
    static const char *const variables[] = {"PYTHON_EXEC", PACKAGE_PYTHON_VARIABLE, NULL};
    for (const char *const *variable = variables; *variable != NULL; variable++) {
        char *path = getenv(*variable);
        if (path != NULL && path[0] != '\0')
            return path;
    }
    return "python3";
}

char **python_command_new(char *const *operands, int operand_count, bool is_module)
{
    char **command = calloc((size_t)operand_count + 3, sizeof *command);
    if (command == NULL)
        return NULL;
    size_t count = 0;
    command[count++] = find_interpreter();
    if (is_module)
        command[count++] = "-m";
    memcpy(command + count, operands, (size_t)operand_count * sizeof *command);
    return command;
}
