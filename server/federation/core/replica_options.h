/* The settings of a replica. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/state_dir.h"

struct replica_options {
    struct proposal_queue *queue;
    struct log *log;
    struct state_dir state_dir;
    const char *plan_path; /* For the first instance, unless some server has one. May be NULL. */
    bool stands_alone;
    uint64_t
        recovered_term; /* From --recover: the members of this term are not waited for. Or 0. */
};
