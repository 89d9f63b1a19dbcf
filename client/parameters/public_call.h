/* What every public call on a handle does first and last. */
#pragma once

#include "client/parameters/handle_state.h"
#include "common/base/error.h"

/* If `status` is a failure, puts `words "name"` before the error's message. The name may be
 * NULL. */
static inline muster_status name_failure(muster_status status, const char *words, const char *name,
                                         muster_error *error)
{
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "%s \"%.200s\"", words, name != NULL ? name : "");
}

/* Checks that the handle is not NULL and that its node is usable, and counts the call. */
muster_status handle_begin(muster_parameters *parameters, muster_error *error);
