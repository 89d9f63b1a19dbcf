/* A daemon's copy of its revocation lists, in PEM like ca.crl. The copy is stored with the daemon's
 * state, so that a restart with a Secret that has lost its ca.crl lets no revoked caller back in.
 * With an empty path, both functions do nothing. */
#pragma once

#include "common/trust/credentials.h"

/* Adds the saved lists to credentials that nobody else holds yet. */
muster_status saved_lists_read(const char *path, struct credentials *credentials,
                               muster_error *error);

/* Saves the lists, unless there are none or the file already holds exactly those. */
muster_status saved_lists_write(const char *path, const struct credentials *credentials,
                                muster_error *error);
