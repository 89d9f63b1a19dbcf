#include "server/federation/core/metrics_file.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/rpc/json.h"
#include "server/federation/core/report.h"

enum {
    TAIL_BYTES = 16 * KIB /* Enough for more than two lines. */
};

/* Finds the offset at which the last whole line ends, and that line's attempt. */
static muster_status read_tail(int fd, uint64_t *end, uint64_t *attempt, muster_error *error)
{
    char tail[TAIL_BYTES];
    const off_t length = lseek(fd, 0, SEEK_END);
    const size_t size = (size_t)MIN(MAX(length, 0), TAIL_BYTES);
    const uint64_t start = (uint64_t)MAX(length, 0) - size;
    const muster_status status = file_read_at(fd, tail, size, start, error);
    const char *last = status == MUSTER_OK ? memrchr(tail, '\n', size) : NULL;
    *end = last != NULL ? start + (uint64_t)(last - tail) + 1 : start;
    *attempt = 0;
    if (last == NULL)
        return status;
    const char *before = memrchr(tail, '\n', (size_t)(last - tail));
    const char *line = before != NULL ? before + 1 : tail;
    json_t *object = json_loadb(line, (size_t)(last - line), 0, NULL);
    const char *number = json_string_value(json_object_get(object, "attempt"));
    *attempt = number != NULL ? strtoull(number, NULL, 10) : 0;
    json_decref(object);
    return MUSTER_OK;
}

static bool write_lines(const struct federation_state *state, uint64_t after, struct buffer *to)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < state->history_count; i++) {
        if (state->history[i].attempt <= after)
            continue;
        const Muster__V1__IterationReport *report =
            report_of_outcome(&state->history[i], true, &arena);
        is_whole = report != NULL && json_encode(&report->base, to) && buffer_append(to, "\n", 1);
    }
    arena_fini(&arena);
    return is_whole;
}

muster_status metrics_file_append(const struct state_dir *state_dir,
                                  const struct federation_state *state, muster_error *error)
{
    if (!state_dir->is_durable || state->history_count == 0)
        return MUSTER_OK;
    const struct path path = path_join(state_dir->directory.text, METRICS_FILE_NAME);
    const int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "open %s", path.text);
    uint64_t end;
    uint64_t attempt;
    struct buffer lines = {0};
    muster_status status = read_tail(fd, &end, &attempt, error);
    if (status == MUSTER_OK && !write_lines(state, attempt, &lines))
        status = error_no_memory(error);
    if (status == MUSTER_OK && ftruncate(fd, (off_t)end) != 0)
        status = error_system(error, MUSTER_FAILED_PRECONDITION, errno, "cut its torn line");
    if (status == MUSTER_OK)
        status = file_write_at(fd, buffer_data(&lines), buffer_size(&lines), end, error);
    buffer_fini(&lines);
    close(fd);
    return status == MUSTER_OK ? status : error_wrap(error, status, "%s", path.text);
}

uint64_t metrics_file_last_attempt(const struct state_dir *state_dir)
{
    const int fd =
        open(path_join(state_dir->directory.text, METRICS_FILE_NAME).text, O_RDONLY | O_CLOEXEC);
    uint64_t end;
    uint64_t attempt = 0;
    if (fd >= 0) {
        read_tail(fd, &end, &attempt, NULL);
        close(fd);
    }
    return attempt;
}
