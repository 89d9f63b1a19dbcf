#include "client/federated/privacy_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/federated/json_reader.h"
#include "common/federated/primitives.h"

enum {
    RECORD_FORMAT = 1,
    LOCK_TIMEOUT_MS = 10000,
    LOCK_POLL_NS = 2000000
};

struct path privacy_file_default_path(const struct credentials *credentials)
{
    struct path directory;
    if (realpath(credentials->source.directory, directory.text) == NULL)
        TEXT_COPY(directory.text, credentials->source.directory);
    struct path path = path_join(directory.text, "privacy.json");
    const char *state = getenv("XDG_STATE_HOME");
    const bool has_state = state != NULL && state[0] == '/';
    const char *home = has_state ? state : getenv("HOME");
    struct transcript transcript = {0};
    uint8_t digest[SECRET_BYTES];
    transcript_add_text(&transcript, directory.text);
    transcript_add_text(&transcript, credentials->own.name);
    if (!transcript_end(&transcript, digest) || home == NULL)
        return path;
    char name[2 * 8 + 1];
    text_hex(name, digest, sizeof name / 2);
    struct path other = {""};
    text_append(other.text, sizeof other.text, "%s%s/muster/privacy-%s.json", home,
                has_state ? "" : "/.local/state", name);
    /* A record that exists is always used, whichever directory has become writable since. */
    if (access(path.text, F_OK) == 0)
        return path;
    return access(other.text, F_OK) == 0 || access(directory.text, W_OK) != 0 ? other : path;
}

muster_status privacy_file_lock(const char *path, int *out, muster_error *error)
{
    struct path name = {""};
    TEXT_COPY(name.text, path);
    const muster_status status = file_make_directories(dirname(name.text), 0700, error);
    if (status != MUSTER_OK)
        return status;
    name.text[0] = '\0';
    text_append(name.text, sizeof name.text, "%s.lock", path);
    *out = open(name.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*out < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "create %s", name.text);
    const int64_t deadline_ms = clock_now_ms() + LOCK_TIMEOUT_MS;
    while (flock(*out, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return error_system(error, MUSTER_FAILED_PRECONDITION, errno, "lock %s", name.text);
        if (clock_now_ms() >= deadline_ms)
            return error_set(error, MUSTER_DEADLINE_EXCEEDED, "another client has held %s for %s",
                             name.text, text_duration(LOCK_TIMEOUT_MS).text);
        nanosleep(&(struct timespec){.tv_nsec = LOCK_POLL_NS}, NULL);
    }
    return MUSTER_OK;
}

static bool is_entry(json_t *entry)
{
    json_t *servers;
    const char *text;
    json_int_t whole;
    double number;
    double spent;
    return json_unpack(entry, "{s:o, s:s, s:I, s:I, s:s, s:F, s:F, s:F}", "servers", &servers,
                       "federation", &text, "threshold", &whole, "collusion_bound", &whole, "noise",
                       &text, "mu", &number, "max_mu", &number, "spent_mu_squared", &spent) == 0 &&
           json_is_array(servers) && spent >= 0;
}

muster_status privacy_file_read(const char *path, json_t **out, muster_error *error)
{
    struct buffer text = {0};
    json_t *root = NULL;
    muster_status status = file_read(path, LIMIT_PRIVACY_RECORD_BYTES, &text, error);
    if (status == MUSTER_NOT_FOUND)
        return (*out = json_array()) != NULL ? MUSTER_OK : error_no_memory(error);
    if (status == MUSTER_OK)
        status =
            json_reader_load((const char *)buffer_data(&text), buffer_size(&text), &root, error);
    json_t *entries = json_object_get(root, "federations");
    bool is_sound = json_integer_value(json_object_get(root, "format")) == RECORD_FORMAT &&
                    json_is_array(entries);
    for (size_t i = 0; is_sound && i < json_array_size(entries); i++)
        is_sound = is_entry(json_array_get(entries, i));
    if (status == MUSTER_OK && !is_sound)
        status = error_set(error, MUSTER_DATA_LOSS, "it is damaged, or from a later release");
    *out = status == MUSTER_OK ? json_incref(entries) : NULL;
    json_decref(root);
    buffer_fini(&text);
    return status;
}

muster_status privacy_file_write(const char *path, json_t *entries, muster_error *error)
{
    json_t *root = json_pack("{s:i, s:O}", "format", RECORD_FORMAT, "federations", entries);
    char *text = json_dumps(root, JSON_INDENT(1));
    json_decref(root);
    if (text == NULL)
        return error_no_memory(error);
    struct replacement file = {.mode = 0600, .bytes = text, .size = strlen(text)};
    TEXT_COPY(file.path.text, path);
    const muster_status status = file.size <= LIMIT_PRIVACY_RECORD_BYTES
                                     ? file_replace(&file, 1, error)
                                     : error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                                                 "it would be larger than the limit of %d bytes",
                                                 LIMIT_PRIVACY_RECORD_BYTES);
    free(text);
    return status;
}
