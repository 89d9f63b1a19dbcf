/* The notes that clients have posted in one attempt under secure aggregation. A note is a client's
 * message for one stage, such as its keys or its shares. Every server has all of the notes, and
 * none is ever written to disk.
 *
 * The replica adds to the stage that is open, and the RPC handlers read only the stages that their
 * view shows to have closed, so no lock is needed. The store is reference-counted, and any thread
 * may hold or release it. */
#pragma once

#include <stdatomic.h>

#include "common/protocol/federation/masking.h"
#include "server/federation/core/rounds.h"

struct note_store {
    atomic_int holders;
    struct arena arena;
    struct notes stages[STAGE_RECONSTRUCT + 1];
};

/* Returns an empty store with one reference, or NULL if memory ran out. */
struct note_store *note_store_new(void);

/* Adds a reference, and returns the store. Accepts NULL. */
struct note_store *note_store_hold(struct note_store *note_store);

/* Drops a reference. The last one wipes the revealed shares, and frees the store. Accepts NULL. */
void note_store_release(struct note_store *note_store);

/* Returns for how many clients a note of that stage must have shares. */
size_t note_store_count_shares(const struct note_store *note_store, enum stage stage);

/* Copies in a note that the rounds have counted, keeping the stage sorted by client. */
muster_status note_store_add(struct note_store *note_store, enum stage stage,
                             const Muster__V1__Note *note, muster_error *error);
