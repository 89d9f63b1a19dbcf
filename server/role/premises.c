#include "server/role/premises.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "common/base/text.h"

static muster_status lock(struct premises *premises, const char *state, muster_error *error)
{
    if (strlen(state) > LIMIT_PATH_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the path is longer than the limit of %d bytes", LIMIT_PATH_BYTES);
    const muster_status status = file_make_directories(state, 0700, error);
    if (status != MUSTER_OK)
        return status;
    premises->lock = open(path_join(state, "lock").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (premises->lock < 0)
        return error_system(error, MUSTER_FAILED_PRECONDITION, errno,
                            "it must be a directory that we can write to");
    if (flock(premises->lock, LOCK_EX | LOCK_NB) == 0)
        return MUSTER_OK;
    return errno == EWOULDBLOCK ? error_set(error, MUSTER_FAILED_PRECONDITION,
                                            "another server is using it; each needs its own")
                                : error_system(error, MUSTER_FAILED_PRECONDITION, errno, "lock it");
}

muster_status premises_init(struct premises *premises, const char *state, muster_error *error)
{
    const char *temporary = getenv("TMPDIR");
    *premises = (struct premises){.workshop.is_durable = state != NULL, .lock = -1};
    if (state == NULL) {
        TEXT_COPY(premises->workshop.directory.text,
                  temporary != NULL && temporary[0] != '\0' ? temporary : "/tmp");
        return MUSTER_OK;
    }
    TEXT_COPY(premises->workshop.directory.text, state);
    const muster_status status = lock(premises, state, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "open state %.200s", state);
}

void premises_fini(struct premises *premises)
{
    if (premises->lock >= 0)
        close(premises->lock);
}
