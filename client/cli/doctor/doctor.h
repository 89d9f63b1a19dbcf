/* The state of one run of `muster doctor`. The findings are kept as the JSON that --json prints. */
#pragma once

#include <jansson.h>

#include "client/cli/support/query.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_WARNING,
    OUTCOME_FAILURE
};

struct doctor {
    struct settings settings;
    struct query query;
    char job[LIMIT_NAME_BYTES + 1]; /* Empty if no job is named. */
    json_t *checks;
    json_t *ranks;
    json_t *links;
    enum outcome worst;
    int32_t rank;        /* -1 until the doctor has joined the other ranks. */
    bool prints_for_all; /* If false, this rank prints only its own problems. */
};
