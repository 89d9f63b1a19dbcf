/* A daemon's copy of its revocation lists, in PEM like ca.crl. It lies with the state, so that a
 * restart with a Secret that has lost its ca.crl lets nobody back in. With an empty path, both
 * functions do nothing. */
#pragma once

#include "common/trust/credentials.h"

/* Adds the saved lists to credentials that nobody else holds yet. */
muster_status saved_lists_read(const char *path, struct credentials *credentials,
                               muster_error *error);

/* Writes only if there are lists, and the file does not have just those. */
muster_status saved_lists_write(const char *path, const struct credentials *credentials,
                                muster_error *error);
