/* The settings of a replica. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/proposal_queue.h"
#include "server/federation/core/state_dir.h"

struct replica_options {
    struct proposal_queue *queue;
    struct log *log;
    struct state_dir state_dir;
    /* The plan file for the first instance, or NULL. It is ignored if any server has an
     * instance. */
    const char *plan_path;
    bool stands_alone;
    /* From --recover: a term whose members are not waited for, or 0. */
    uint64_t recovered_term;
};
