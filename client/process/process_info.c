#include "client/process/process_info.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/parse.h"
#include "common/base/text.h"

/* The numbers that proc(5) gives to the fields of /proc/PID/stat. */
enum {
    FIELD_STATE = 3,
    FIELD_PARENT = 4,
    FIELD_GROUP = 5,
    FIELD_START_TIME = 22,
    FIELD_CAUGHT_SIGNALS = 34
};

static bool parse_stat(char *text, struct process_info *info)
{
    /* The second field is the program's name in parentheses, which may hold any character. */
    char *rest = strrchr(text, ')');
    const char *fields[FIELD_CAUGHT_SIGNALS + 1] = {0};
    for (int field = FIELD_STATE - 1; rest != NULL && field <= FIELD_CAUGHT_SIGNALS; field++)
        fields[field] = strsep(&rest, " ");
    if (fields[FIELD_CAUGHT_SIGNALS] == NULL)
        return false;
    info->state = fields[FIELD_STATE][0];
    info->parent = (pid_t)strtol(fields[FIELD_PARENT], NULL, 10);
    info->group = (pid_t)strtol(fields[FIELD_GROUP], NULL, 10);
    info->start_ticks = strtoll(fields[FIELD_START_TIME], NULL, 10);
    info->caught_signals = strtoull(fields[FIELD_CAUGHT_SIGNALS], NULL, 10);
    return true;
}

bool process_info_read(pid_t pid, struct process_info *info)
{
    char path[32] = "";
    text_append(path, sizeof path, "/proc/%d/stat", pid);
    struct buffer stat = {0};
    *info = (struct process_info){.pid = pid};
    const bool is_read = pid > 0 && file_read(path, 4 * KIB, &stat, NULL) == MUSTER_OK &&
                         parse_stat((char *)stat.memory, info);
    buffer_fini(&stat);
    return is_read;
}

bool process_info_next(DIR *listing, struct process_info *info)
{
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        int64_t pid;
        if (parse_integer(entry->d_name, 1, INT32_MAX, &pid, NULL) == MUSTER_OK &&
            process_info_read((pid_t)pid, info))
            return true;
    }
    return false;
}

pid_t process_branch_of(pid_t ancestor, pid_t pid)
{
    for (struct process_info info; process_info_read(pid, &info); pid = info.parent) {
        if (info.parent == ancestor)
            return pid;
    }
    return 0;
}
