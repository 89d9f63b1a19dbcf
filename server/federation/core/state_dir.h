/* The directory in which a federated server makes its files. */
#pragma once

#include "common/base/file.h"

struct state_dir {
    struct path directory;
    bool is_durable; /* If not, no file has a name, so none outlives the process. */
};
