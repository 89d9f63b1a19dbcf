#include "server/federation/core/state_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/federated/tensor_roles.h"
#include "server/federation/core/metrics_file.h"

enum {
    STATE_BYTES = 8 * MIB
};

static struct path path_of(const struct state_dir *state_dir, const char *kind,
                           const struct kept_model *kept)
{
    char name[96] = "";
    text_append(name, sizeof name, "%s-%" PRIu64 "-%" PRIu64 ".safetensors", kind, kept->instance,
                kept->iteration);
    return path_join(state_dir->directory.text, name);
}

/* Accepts only the exact names that path_of makes, since the directory may hold its owner's files
 * too. */
static bool parse_name(const struct state_dir *state_dir, const char *name, struct kept_model *out)
{
    char *rest = strchr(name, '-');
    *out = (struct kept_model){0};
    if (rest != NULL)
        out->instance = strtoull(rest + 1, &rest, 10);
    if (rest != NULL && *rest == '-')
        out->iteration = strtoull(rest + 1, NULL, 10);
    return strcmp(path_join(state_dir->directory.text, name).text,
                  path_of(state_dir, name[0] == 'm' ? "model" : "optimizer", out).text) == 0;
}

static bool is_outdated(const struct state_dir *state_dir, const struct federation_state *state,
                        const char *name)
{
    const bool is_model = name[0] == 'm';
    struct kept_model named;
    if (!parse_name(state_dir, name, &named))
        return false;
    for (size_t i = is_model ? 0 : state->kept_count - 1; i < state->kept_count; i++) {
        if (state->kept[i].instance == named.instance &&
            state->kept[i].iteration == named.iteration)
            return false;
    }
    return true;
}

/* Removes the files that the state no longer names or, if the state is NULL, the drafts. Failures
 * are ignored, since a file that stays behind only wastes room. */
static void sweep(const struct state_dir *state_dir, const struct federation_state *state)
{
    DIR *directory = opendir(state_dir->directory.text);
    if (directory == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        if (state != NULL ? is_outdated(state_dir, state, entry->d_name)
                          : strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(directory), entry->d_name, 0);
    }
    closedir(directory);
}

static muster_status open_file(const struct path *path, const struct checksum *expected,
                               struct model **out, muster_error *error)
{
    muster_status status = model_open(path->text, out, error);
    if (status == MUSTER_OK && (status = model_seal(*out, expected, error)) != MUSTER_OK) {
        model_release(*out);
        *out = NULL;
        error_prepend(error, "%s", path->text);
    }
    return status;
}

/* Opens the models that the state names. Only the latest is needed to go on, so older ones may be
 * lost. */
static muster_status open_models(const struct state_dir *state_dir, struct log *log,
                                 struct federation_state *state, muster_error *error)
{
    const size_t count = state->kept_count;
    muster_status status = MUSTER_OK;
    state->kept_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct kept_model kept = state->kept[i];
        const struct path path = path_of(state_dir, "model", &kept);
        status = open_file(&path, &kept.checksum, &kept.model, error);
        const bool is_lost = status == MUSTER_DATA_LOSS || status == MUSTER_INVALID_ARGUMENT ||
                             (status == MUSTER_NOT_FOUND && error->os_errno == ENOENT);
        if (status == MUSTER_OK)
            state->kept[state->kept_count++] = kept;
        else if (!is_lost || i + 1 == count)
            return status;
        else
            log_write(log, LOG_LEVEL_WARNING, "an older model is no longer kept: %s",
                      error->message);
    }
    const struct kept_model *latest = federation_state_latest(state);
    if (tensor_roles_mark(&state->plan, &latest->model->layout, error) == MUSTER_RESOURCE_EXHAUSTED)
        return MUSTER_RESOURCE_EXHAUSTED;
    const struct path path = path_of(state_dir, "optimizer", latest);
    if (state->has_moments)
        status = open_file(&path, &state->moments_checksum, &state->moments, error);
    return status == MUSTER_OK ? federation_state_seal(state, error) : status;
}

/* Finds the directory's last model. Returns false if none is later than `than`. */
static bool find_later_model(const struct state_dir *state_dir, struct kept_model than,
                             struct kept_model *out)
{
    DIR *directory = opendir(state_dir->directory.text);
    if (directory == NULL)
        return false;
    bool is_found = false;
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        struct kept_model named;
        if (entry->d_name[0] != 'm' || !parse_name(state_dir, entry->d_name, &named) ||
            named.instance < than.instance ||
            (named.instance == than.instance && named.iteration <= than.iteration))
            continue;
        than = *out = named;
        is_found = true;
    }
    closedir(directory);
    return is_found;
}

/* Refuses a directory whose state.json was removed, or replaced by an older one. The next commit
 * would delete every model that the state does not name. That is right after a crash, which leaves
 * only unpublished models, but here it would delete trained ones. */
static muster_status check_nothing_is_later(const struct state_dir *state_dir,
                                            const struct federation_state *state,
                                            muster_error *error)
{
    const struct kept_model *latest = federation_state_latest(state);
    struct kept_model last;
    if (!find_later_model(
            state_dir,
            latest != NULL ? *latest : (struct kept_model){.instance = 1, .iteration = 0}, &last) ||
        (latest != NULL && metrics_file_last_attempt(state_dir) < state->progress.attempt))
        return MUSTER_OK;
    return error_set(error, MUSTER_DATA_LOSS,
                     "%.200s has the trained model %.80s, but %s; put the right one back, or give "
                     "another --state and a --plan that names this model",
                     state_dir->directory.text,
                     strrchr(path_of(state_dir, "model", &last).text, '/') + 1,
                     latest != NULL ? "its state.json is older" : "no state.json");
}

static struct path choose_superseded_path(const struct state_dir *state_dir,
                                          const struct kept_model *kept)
{
    const struct path path = path_join(state_dir->directory.text, "superseded.safetensors");
    return access(path.text, F_OK) == 0 ? path_of(state_dir, "superseded", kept) : path;
}

/* Renames a model that is more than one iteration later than the state, so that the next commit
 * does not delete it. A crash cannot leave such a model, but copying a backup over the directory
 * can. check_nothing_is_later misses that case, because the backup brings its own metrics file. */
static muster_status rescue_later_model(const struct state_dir *state_dir, struct log *log,
                                        const struct kept_model *latest, muster_error *error)
{
    struct kept_model last;
    if (!find_later_model(
            state_dir,
            (struct kept_model){.instance = latest->instance, .iteration = latest->iteration + 1},
            &last) ||
        (last.instance == latest->instance + 1 && last.iteration == 0))
        return MUSTER_OK;
    const struct path from = path_of(state_dir, "model", &last);
    const struct path to = choose_superseded_path(state_dir, &last);
    if (rename(from.text, to.text) != 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "rename %s", from.text);
    log_write(log, LOG_LEVEL_WARNING, "%s is later than state.json; it is kept as %s", from.text,
              to.text);
    return file_sync_name(to.text, error);
}

muster_status state_files_load(const struct state_dir *state_dir, struct log *log,
                               struct federation_state *out, muster_error *error)
{
    if (!state_dir->is_durable)
        return MUSTER_OK;
    sweep(state_dir, NULL);
    const struct path path = path_join(state_dir->directory.text, "state.json");
    struct buffer text = {0};
    muster_status status = file_read(path.text, STATE_BYTES, &text, error);
    const bool is_missing = status == MUSTER_NOT_FOUND;
    if (status == MUSTER_OK &&
        (status = federation_state_decode(buffer_data(&text), buffer_size(&text), out, error)) !=
            MUSTER_OK)
        error_prepend(error, "%s", path.text);
    buffer_fini(&text);
    if (!is_missing && (status != MUSTER_OK || out->kept_count == 0))
        return status;
    status = check_nothing_is_later(state_dir, out, error);
    if (status != MUSTER_OK || is_missing)
        return status;
    status = open_models(state_dir, log, out, error);
    return status == MUSTER_OK
               ? rescue_later_model(state_dir, log, federation_state_latest(out), error)
               : status;
}

static muster_status replace_state(const struct state_dir *state_dir, const struct buffer *text,
                                   muster_error *error)
{
    const struct path draft = path_join(state_dir->directory.text, DRAFT_PREFIX "state");
    const int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create %s", draft.text);
    muster_status status = file_write_at(fd, buffer_data(text), buffer_size(text), 0, error);
    if (status == MUSTER_OK)
        status = file_commit(fd, draft.text,
                             path_join(state_dir->directory.text, "state.json").text, error);
    close(fd);
    return status;
}

muster_status state_files_store(const struct state_dir *state_dir,
                                const struct federation_state *state, muster_error *error)
{
    if (!state_dir->is_durable || state->kept_count == 0)
        return MUSTER_OK;
    struct buffer text = {0};
    muster_status status = federation_state_encode(state, &text, error);
    for (size_t i = 0; status == MUSTER_OK && i < state->kept_count; i++)
        status = model_name(state->kept[i].model, path_of(state_dir, "model", &state->kept[i]).text,
                            error);
    if (status == MUSTER_OK && state->moments != NULL)
        status =
            model_name(state->moments,
                       path_of(state_dir, "optimizer", federation_state_latest(state)).text, error);
    if (status == MUSTER_OK)
        status = replace_state(state_dir, &text, error);
    buffer_fini(&text);
    if (status != MUSTER_OK)
        return error_wrap(error, status, "store the state in %s", state_dir->directory.text);
    sweep(state_dir, state);
    return MUSTER_OK;
}

muster_status state_files_store_empty(const struct state_dir *state_dir,
                                      const struct federation_state *state, muster_error *error)
{
    if (!state_dir->is_durable)
        return MUSTER_OK;
    struct federation_state *empty = calloc(1, sizeof *empty);
    if (empty == NULL)
        return error_no_memory(error);
    empty->membership = state->membership;
    empty->server_id = state->server_id;
    struct buffer text = {0};
    muster_status status = federation_state_encode(empty, &text, error);
    if (status == MUSTER_OK)
        status = replace_state(state_dir, &text, error);
    buffer_fini(&text);
    free(empty);
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "store the state in %s", state_dir->directory.text);
}

static bool would_overwrite(const struct model *model, struct path path)
{
    return model != NULL && model->draft_path != NULL && access(path.text, F_OK) == 0;
}

bool state_files_would_overwrite(const struct state_dir *state_dir,
                                 const struct federation_state *state)
{
    bool would = would_overwrite(state->moments,
                                 path_of(state_dir, "optimizer", federation_state_latest(state)));
    for (size_t i = 0; i < state->kept_count; i++)
        would |=
            would_overwrite(state->kept[i].model, path_of(state_dir, "model", &state->kept[i]));
    return would;
}

muster_status state_files_set_aside(const struct state_dir *state_dir,
                                    const struct kept_model *kept, struct path *out,
                                    muster_error *error)
{
    *out = choose_superseded_path(state_dir, kept);
    struct model *copy = NULL;
    const muster_status status = model_copy(state_dir, kept->model, &copy, error);
    const muster_status result = status == MUSTER_OK ? model_name(copy, out->text, error) : status;
    model_release(copy);
    return result;
}
