/* Issues a new certificate to an identity that already has one. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

struct renewal {
    const char *name;
    bool makes_key; /* Whether to make a new key. Otherwise the old key or the request's is used. */
    const char *request_path;
    int days; /* 0 for the lifetime that the old certificate had. */
};

muster_status authority_renew(const char *directory, const struct renewal *renewal,
                              muster_error *error);
