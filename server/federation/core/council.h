/* The servers of a federation, deciding together. In each turn they exchange their proposals, and
 * all apply all of them in the order of their ranks, at the first server's time. So all have the
 * same counts and the same ledger, and none is special. Only the sums are each server's own.
 *
 * What a turn changes is on every disk before any of its answers leaves. One thread calls these. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/desk.h"

struct council;

struct council_options {
    struct desk *desk;
    struct log *log;
    struct workshop workshop;
    const char *plan_path; /* For the first instance, unless some server has one. May be NULL. */
    bool stands_alone;
    uint64_t
        recovered_term; /* From --recover: the members of this term are not waited for. Or 0. */
};

/* Reads the plan and the archive. */
muster_status council_new(const struct council_options *options, struct council **out,
                          muster_error *error);
void council_free(struct council *council);

/* A collective, which brings all to the latest ledger and ends safe mode, unless a server that is
 * not in this world may have a later one. The world is NULL for a server that stands alone.
 *
 * This and council_turn give MUSTER_DATA_LOSS if this server's state is damaged. This one gives
 * MUSTER_ALREADY_EXISTS if the state is another federation's. */
muster_status council_convene(struct council *council, muster_comm *world, muster_error *error);

/* A collective. *now_ms gets the time on which all agreed. */
muster_status council_turn(struct council *council, int64_t *now_ms, muster_error *error);

/* Lets no further attempt begin. True if none is under way. */
bool council_hold(struct council *council);

/* Call this before each joining of the job: worlds may have formed without this server. */
void council_note_joining(struct council *council);

/* Enters safe mode, and lets go of the world. An attempt that is under way has failed. */
void council_adjourn(struct council *council, const char *reason);
