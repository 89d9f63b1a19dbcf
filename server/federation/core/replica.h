/* The servers of a federation, deciding together. In each turn they exchange their proposals, and
 * all apply all of them in the order of their ranks, at the first server's time. So all have the
 * same counts and the same ledger, and none is special. Only the sums are each server's own.
 *
 * What a turn changes is on every disk before any of its answers leaves. One thread calls these. */
#pragma once

#include "common/base/log.h"
#include "server/federation/core/proposal_queue.h"

struct replica;

struct replica_options {
    struct proposal_queue *queue;
    struct log *log;
    struct state_dir state_dir;
    const char *plan_path; /* For the first instance, unless some server has one. May be NULL. */
    bool stands_alone;
    uint64_t
        recovered_term; /* From --recover: the members of this term are not waited for. Or 0. */
};

/* Reads the plan and the archive. */
muster_status replica_new(const struct replica_options *options, struct replica **out,
                          muster_error *error);
void replica_free(struct replica *replica);

/* A collective, which brings all to the latest ledger and ends safe mode, unless a server that is
 * not in this world may have a later one. The world is NULL for a server that stands alone.
 *
 * This and replica_take_turn give MUSTER_DATA_LOSS if this server's state is damaged. This one
 * gives MUSTER_ALREADY_EXISTS if the state is another federation's. */
muster_status replica_resume(struct replica *replica, muster_comm *world, muster_error *error);

/* A collective. *now_ms gets the time on which all agreed. */
muster_status replica_take_turn(struct replica *replica, int64_t *now_ms, muster_error *error);

/* Lets no further attempt begin. True if none is under way. */
bool replica_hold(struct replica *replica);

/* Call this before each joining of the job: worlds may have formed without this server. */
void replica_note_joining(struct replica *replica);

/* Enters safe mode, and lets go of the world. An attempt that is under way has failed. */
void replica_suspend(struct replica *replica, const char *reason);
