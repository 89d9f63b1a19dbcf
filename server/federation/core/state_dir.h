/* The directory in which a federated server makes its files. */
#pragma once

#include "common/base/file.h"

struct state_dir {
    struct path directory;
    bool is_durable; /* If false, files are unlinked at once, so none outlives the process. */
};
