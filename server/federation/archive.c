#include "server/federation/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/rpc/json.h"
#include "server/federation/report.h"

enum {
    STATE_BYTES = 8 * MIB,
    TAIL_BYTES = 16 * KIB /* More than two lines of metrics. */
};

static struct path path_of(const struct workshop *workshop, const char *kind,
                           const struct kept_model *kept)
{
    char name[96] = "";
    text_append(name, sizeof name, "%s-%" PRIu64 "-%" PRIu64 ".safetensors", kind, kept->instance,
                kept->iteration);
    return path_join(workshop->directory.text, name);
}

/* Only what has exactly a name that we give. */
static bool is_outdated(const struct workshop *workshop, const struct ledger *ledger,
                        const char *name)
{
    const bool is_model = name[0] == 'm';
    char *rest = strchr(name, '-');
    struct kept_model named = {0};
    if (rest != NULL)
        named.instance = strtoull(rest + 1, &rest, 10);
    if (rest != NULL && *rest == '-')
        named.iteration = strtoull(rest + 1, NULL, 10);
    if (strcmp(path_join(workshop->directory.text, name).text,
               path_of(workshop, is_model ? "model" : "optimizer", &named).text) != 0)
        return false;
    for (size_t i = is_model ? 0 : ledger->kept_count - 1; i < ledger->kept_count; i++) {
        if (ledger->kept[i].instance == named.instance &&
            ledger->kept[i].iteration == named.iteration)
            return false;
    }
    return true;
}

/* Without a ledger, the drafts. What stays behind is only wasted room. */
static void sweep(const struct workshop *workshop, const struct ledger *ledger)
{
    DIR *directory = opendir(workshop->directory.text);
    if (directory == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        if (ledger != NULL ? is_outdated(workshop, ledger, entry->d_name)
                           : strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(directory), entry->d_name, 0);
    }
    closedir(directory);
}

/* Only the latest is needed to go on, so an older one that somebody took away is forgotten. */
static muster_status open_models(const struct workshop *workshop, struct ledger *ledger,
                                 muster_error *error)
{
    const size_t count = ledger->kept_count;
    muster_status status = MUSTER_OK;
    ledger->kept_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct kept_model kept = ledger->kept[i];
        status = model_open(path_of(workshop, "model", &kept).text, &kept.model, error);
        if (status == MUSTER_OK)
            ledger->kept[ledger->kept_count++] = kept;
    }
    const struct kept_model *latest = ledger_latest(ledger);
    if (status != MUSTER_OK || latest == NULL)
        return status;
    status = plan_mark_exclusions(&ledger->plan, &latest->model->layout, error);
    if (status == MUSTER_OK && ledger->optimizer_steps > 0)
        status = model_open(path_of(workshop, "optimizer", latest).text, &ledger->moments, error);
    return status;
}

muster_status archive_load(const struct workshop *workshop, struct ledger *out, muster_error *error)
{
    if (!workshop->is_durable)
        return MUSTER_OK;
    muster_status status = file_make_directories(workshop->directory.text, 0700, error);
    if (status != MUSTER_OK)
        return status;
    sweep(workshop, NULL);
    const struct path path = path_join(workshop->directory.text, "state.json");
    struct buffer text = {0};
    status = file_read(path.text, STATE_BYTES, &text, error);
    const bool is_read = status == MUSTER_OK;
    if (is_read)
        status = ledger_read(buffer_data(&text), buffer_size(&text), out, error);
    buffer_fini(&text);
    if (!is_read)
        return status == MUSTER_NOT_FOUND ? MUSTER_OK : status;
    return status == MUSTER_OK ? open_models(workshop, out, error)
                               : error_wrap(error, status, "%s", path.text);
}

static muster_status replace_state(const struct workshop *workshop, const struct buffer *text,
                                   muster_error *error)
{
    const struct path draft = path_join(workshop->directory.text, DRAFT_PREFIX "state");
    const int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create %s", draft.text);
    muster_status status = file_write_at(fd, buffer_data(text), buffer_size(text), 0, error);
    if (status == MUSTER_OK)
        status = file_commit(fd, draft.text, path_join(workshop->directory.text, "state.json").text,
                             error);
    close(fd);
    return status;
}

muster_status archive_store(const struct workshop *workshop, const struct ledger *ledger,
                            muster_error *error)
{
    if (!workshop->is_durable || ledger->kept_count == 0)
        return MUSTER_OK;
    struct buffer text = {0};
    muster_status status = ledger_write(ledger, &text, error);
    for (size_t i = 0; status == MUSTER_OK && i < ledger->kept_count; i++)
        status = model_name(ledger->kept[i].model,
                            path_of(workshop, "model", &ledger->kept[i]).text, error);
    if (status == MUSTER_OK && ledger->moments != NULL)
        status = model_name(ledger->moments,
                            path_of(workshop, "optimizer", ledger_latest(ledger)).text, error);
    if (status == MUSTER_OK)
        status = replace_state(workshop, &text, error);
    buffer_fini(&text);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "store the state in %s", workshop->directory.text);
    sweep(workshop, ledger);
    return MUSTER_OK;
}

muster_status archive_set_aside(const struct workshop *workshop, const struct model *model,
                                muster_error *error)
{
    struct model *copy = NULL;
    muster_status status =
        workshop->is_durable ? model_copy(workshop, model, &copy, error) : MUSTER_OK;
    if (copy != NULL)
        status = model_name(copy, path_join(workshop->directory.text, SUPERSEDED_NAME).text, error);
    model_release(copy);
    return status;
}

/* Gives where the last whole line ends, and its attempt. */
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

static bool write_lines(const struct ledger *ledger, uint64_t after, struct buffer *to)
{
    struct arena arena = MESSAGE_ARENA_INIT;
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < ledger->history_count; i++) {
        if (ledger->history[i].attempt <= after)
            continue;
        const Muster__V1__IterationReport *report =
            report_of_outcome(&ledger->history[i], true, &arena);
        is_whole = report != NULL && json_encode(&report->base, to) && buffer_append(to, "\n", 1);
    }
    arena_fini(&arena);
    return is_whole;
}

muster_status archive_append_metrics(const struct workshop *workshop, const struct ledger *ledger,
                                     muster_error *error)
{
    if (!workshop->is_durable || ledger->history_count == 0)
        return MUSTER_OK;
    const struct path path = path_join(workshop->directory.text, "metrics.jsonl");
    const int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "open %s", path.text);
    uint64_t end;
    uint64_t attempt;
    struct buffer lines = {0};
    muster_status status = read_tail(fd, &end, &attempt, error);
    if (status == MUSTER_OK && !write_lines(ledger, attempt, &lines))
        status = error_no_memory(error);
    if (status == MUSTER_OK && ftruncate(fd, (off_t)end) != 0)
        status = error_system(error, MUSTER_FAILED_PRECONDITION, errno, "cut its torn line");
    if (status == MUSTER_OK)
        status = file_write_at(fd, buffer_data(&lines), buffer_size(&lines), end, error);
    buffer_fini(&lines);
    close(fd);
    return status == MUSTER_OK ? status : error_wrap(error, status, "%s", path.text);
}
