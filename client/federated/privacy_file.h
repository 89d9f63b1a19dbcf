/* Where a client's privacy record lies, and reading and writing it. */
#pragma once

#include <jansson.h>

#include "common/base/file.h"
#include "common/trust/credentials.h"

/* Beside the certificate, so that it goes where the identity goes. If that directory is read-only,
 * it is in the user's state directory. */
struct path privacy_file_default_path(const struct credentials *credentials);

/* Keeps other clients from changing the file until *out is closed. */
muster_status privacy_file_lock(const char *path, int *out, muster_error *error);

/* Gives the array of entries, which is empty if there is no file. */
muster_status privacy_file_read(const char *path, json_t **out, muster_error *error);

muster_status privacy_file_write(const char *path, json_t *entries, muster_error *error);
