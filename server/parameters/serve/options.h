/* The settings of a parameter server. */
#pragma once

#include "common/base/log.h"

struct parameter_server_options {
    struct log *log;
    const char *state; /* The state directory, or NULL to store nothing. */
    int64_t checkpoint_interval_ms;
    int64_t memory_bytes;
};
