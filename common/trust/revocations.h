/* The certificates that revocation lists name. A list counts even after its next update was due:
 * a late one must neither lock everybody out nor let anybody back in. */
#pragma once

#include "common/base/error.h"
#include "common/net/certificate.h"

/* A zeroed one is empty. */
struct revocations {
    char (*ids)[CERTIFICATE_ID_DIGITS + 1]; /* Sorted. */
    size_t count;
};

/* Reads every list in the file; a missing file has none. A list from one of `authorities` must
 * have that one's signature. */
muster_status revocations_load(const char *path, STACK_OF(X509) * authorities,
                               struct revocations *out, muster_error *error);
void revocations_fini(struct revocations *revocations);

bool revocations_has_id(const struct revocations *revocations, const char *certificate_id);
bool revocations_has(const struct revocations *revocations, const X509 *certificate);

/* The first of a chain that is revoked, or NULL. */
X509 *revocations_find(const struct revocations *revocations, STACK_OF(X509) * chain);

/* False, and nothing changes, if memory ran out. Sort them before the next look-up. */
bool revocations_add(struct revocations *revocations, const char *certificate_id);
void revocations_sort(struct revocations *revocations);
