/* The certificates that revocation lists name. A list still counts after its next update was due:
 * an overdue list must neither lock everybody out nor let anybody back in. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/pki/certificate.h"

/* A zeroed set is empty. */
struct revocations {
    char (*ids)[CERTIFICATE_ID_DIGITS + 1]; /* Sorted, without duplicates. */
    size_t count;
    STACK_OF(X509_CRL) * lists;
    int kept_count; /* How many lists at the end of `lists` were kept from an earlier reading. */
};

/* Reads every list in the file; a missing file has none. A list from one of `authorities` must have
 * that authority's signature. */
muster_status revocations_load(const char *path, STACK_OF(X509) * authorities,
                               struct revocations *out, muster_error *error);

/* Adds each list of `earlier` to `revocations`, unless that already has a newer list from the same
 * authority. So a ca.crl that was deleted, or replaced by an old copy, lets nobody back in. */
muster_status revocations_keep(struct revocations *revocations, STACK_OF(X509_CRL) * earlier,
                               STACK_OF(X509) * authorities, muster_error *error);

/* Appends the lists as PEM. A list that would take the text past LIMIT_PEM_FILE_BYTES is left
 * out. */
muster_status revocations_print(const struct revocations *revocations, struct buffer *to,
                                muster_error *error);

void revocations_fini(struct revocations *revocations);

bool revocations_has_id(const struct revocations *revocations, const char *certificate_id);
bool revocations_has(const struct revocations *revocations, const X509 *certificate);

/* Returns the first revoked certificate of the chain, or NULL. */
X509 *revocations_find(const struct revocations *revocations, STACK_OF(X509) * chain);

/* Adds an id. Returns false, and changes nothing, if memory ran out. Call revocations_sort before
 * the next look-up. */
bool revocations_add(struct revocations *revocations, const char *certificate_id);
void revocations_sort(struct revocations *revocations);
