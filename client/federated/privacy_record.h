/* A client's own record of the protection that a federation has given it, and of the privacy that
 * it has spent there. The server cannot be trusted with either, so they are kept in a file on the
 * client, which outlives its process.
 *
 * The file has an entry for each list of servers that a client was given. An entry binds a client,
 * which means that its terms and its spent privacy apply, if it shares an address with the client's
 * list, or if the server says that it is the same federation. A server that lies about its
 * federation can only make more entries bind the client. */
#pragma once

#include <jansson.h>

#include "client/failover/failover_client.h"
#include "common/base/file.h"
#include "common/federated/terms.h"

/* What the client's owner has asked for. */
struct privacy_options {
    const char *path; /* NULL for the default. */
    bool allows_weaker_terms;
    double max_epsilon; /* 0 for no limit. */
    double max_delta;
};

/* A zeroed record may be given to privacy_record_fini. */
struct privacy_record {
    struct privacy_options options;
    struct path path; /* Empty if the record is kept only in memory. */
    json_t *servers;
    json_t *entries;
    char federation[24]; /* The federation's id from the last admission. */
};

/* Reads the record's file, if that exists. */
muster_status privacy_record_init(struct privacy_record *record,
                                  const struct privacy_options *options,
                                  const struct failover_client *failover, muster_error *error);
void privacy_record_fini(struct privacy_record *record);

/* Whether the client must check an attempt's terms before it may send a plain update. */
bool privacy_record_has_requirements(const struct privacy_record *record);

/* Stores the terms of an admission. If they are weaker than earlier ones, or one more update would
 * exceed a limit on epsilon, this gives MUSTER_REASON_UNTRUSTED. */
muster_status privacy_record_accept(struct privacy_record *record, uint64_t federation,
                                    const struct terms *terms, muster_error *error);

/* Repeats the checks of privacy_record_accept, and counts one update. The count is on the disk when
 * this returns. */
muster_status privacy_record_spend(struct privacy_record *record, const struct terms *terms,
                                   muster_error *error);

/* Returns the epsilon spent so far, at `max_delta`, or at those terms' delta if that is smaller. */
double privacy_record_epsilon(const struct privacy_record *record, const struct terms *terms);
