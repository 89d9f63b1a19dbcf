/* Finding, locking, reading and writing the file of a client's privacy record. */
#pragma once

#include <jansson.h>

#include "common/base/file.h"
#include "common/trust/credentials.h"

/* Returns a path beside the certificate, so that the record goes wherever the identity goes. If
 * that directory is read-only, the path is in the user's state directory. */
struct path privacy_file_default_path(const struct credentials *credentials);

/* Keeps other clients from changing the file until the descriptor *out is closed. */
muster_status privacy_file_lock(const char *path, int *out, muster_error *error);

/* *out gets the array of entries, which is empty if there is no file. The caller releases it. */
muster_status privacy_file_read(const char *path, json_t **out, muster_error *error);

muster_status privacy_file_write(const char *path, json_t *entries, muster_error *error);
