/* Counts the streams that callers hold open, in all and for each identity. A limit is needed
 * because anyone with a certificate may open a health watch or a reflection stream, and neither
 * ever has to end. A zeroed quota has no streams. */
#pragma once

#include "common/base/error.h"
#include "common/base/index.h"
#include "common/pki/identity.h"

struct stream_quota {
    struct index holders_by_name;
    size_t count;
};

struct stream_holder;

/* Counts a stream, or refuses it if the caller or the daemon is at its limit. When the stream ends,
 * pass *out to stream_quota_give_back. */
muster_status stream_quota_take(struct stream_quota *quota, const struct identity *identity,
                                struct stream_holder **out, muster_error *error);
void stream_quota_give_back(struct stream_holder *holder);
