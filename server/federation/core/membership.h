/* The rule that keeps servers from resuming with an outdated state after all of them have stopped.
 *
 * Each forming of the servers' world begins a term. Before they answer anyone, all servers store
 * the term's number and its list of members. A later term can begin only with a member of the last
 * one. So if all members of a term are present and none has stored a later term, there was no later
 * term. If a member is missing, it may have gone on alone, and the others must wait for it. This is
 * the rule of Skeen, "Determining the Last Process to Fail" (1985). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/base/limits.h"

struct member_server {
    /* A random id that the server stores, since its node id may change at a restart. */
    uint64_t id;
    char node_id[LIMIT_NAME_BYTES + 1];
};

/* The members of a term. Servers without --state are left out, because they cannot come back with a
 * state. */
struct membership {
    uint64_t term;
    size_t count;
    struct member_server servers[LIMIT_SERVERS];
};

/* A server of the world that is forming. */
struct present_server {
    uint64_t id;
    const char *node_id;
    bool has_instance;
};

/* Fails if members are missing, and names the first. A server that has a member's node id but no
 * stored federation is that member with its disk lost, so it is not waited for. */
muster_status membership_check_present(const struct membership *membership,
                                       const struct present_server *present, size_t count,
                                       muster_error *error);
