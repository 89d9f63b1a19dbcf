/* Issues a new certificate to an identity that already has one. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

struct renewal {
    const char *name;
    bool makes_key; /* Otherwise the key stays, or is that of the request. */
    const char *request_path;
    int days; /* 0 for as many as it had. */
};

muster_status authority_renew(const char *directory, const struct renewal *renewal,
                              muster_error *error);
