#include "server/role/state_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/limits.h"
#include "common/base/text.h"

static muster_status lock(struct state_lock *state_lock, const char *state, muster_error *error)
{
    if (strlen(state) > LIMIT_PATH_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the path is longer than the limit of %d bytes", LIMIT_PATH_BYTES);
    const muster_status status = file_make_directories(state, 0700, error);
    if (status != MUSTER_OK)
        return status;
    state_lock->lock = open(path_join(state, "lock").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (state_lock->lock < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno,
                            "it must be a directory that we can write to");
    const int failure = file_lock(state_lock->lock, 0);
    if (failure == 0)
        return MUSTER_OK;
    return failure == EWOULDBLOCK
               ? error_set(error, MUSTER_FAILED_PRECONDITION,
                           "another server is using it; each needs its own")
               : error_system(error, MUSTER_FAILED_PRECONDITION, failure, "lock it");
}

muster_status state_lock_init(struct state_lock *state_lock, const char *state, muster_error *error)
{
    const char *temporary = getenv("TMPDIR");
    *state_lock = (struct state_lock){.state_dir.is_durable = state != NULL, .lock = -1};
    if (state == NULL) {
        TEXT_COPY(state_lock->state_dir.directory.text,
                  temporary != NULL && temporary[0] != '\0' ? temporary : "/tmp");
        return MUSTER_OK;
    }
    TEXT_COPY(state_lock->state_dir.directory.text, state);
    const muster_status status = lock(state_lock, state, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "open state %.200s", state);
}

void state_lock_fini(struct state_lock *state_lock)
{
    if (state_lock->lock >= 0)
        close(state_lock->lock);
}
