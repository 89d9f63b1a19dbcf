/* The servers of a federation, deciding together. In each turn they exchange their proposals, and
 * all apply all of them in the order of their ranks, at the first server's time. So all have the
 * same counts and the same ledger, and none is special. Only the sums are each server's own.
 *
 * What a turn changes is on every disk before any of its answers leaves. One thread calls these. */
#pragma once

#include "common/base/log.h"
#include "server/federation/desk.h"

struct council;

struct council_options {
    struct desk *desk;
    struct log *log;
    struct workshop workshop;
    const char *plan_path; /* For the first instance, unless some server has one. May be NULL. */
};

/* Reads the plan and the archive. */
muster_status council_new(const struct council_options *options, struct council **out,
                          muster_error *error);
void council_free(struct council *council);

/* A collective, which brings all to the most advanced one's ledger and ends safe mode. The world is
 * NULL for a server that stands alone. MUSTER_ALREADY_EXISTS: this server's state is a stranger's.
 */
muster_status council_convene(struct council *council, muster_comm *world, muster_error *error);

/* A collective. *now_ms gets the time on which all agreed. */
muster_status council_turn(struct council *council, int64_t *now_ms, muster_error *error);

/* Lets no further attempt begin. True if none is under way. */
bool council_hold(struct council *council);

/* Enters safe mode, and lets go of the world. An attempt that is under way has failed. */
void council_adjourn(struct council *council, const char *reason);
