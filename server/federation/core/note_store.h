/* The notes of one attempt under secure aggregation, which every server has. They are never stored.
 *
 * The council adds to the stage that is open, and the front reads only those that a view shows to
 * have closed. Any thread may hold or release a board. */
#pragma once

#include <stdatomic.h>

#include "common/protocol/federation/masking.h"
#include "server/federation/core/rounds.h"

struct note_store {
    atomic_int holders;
    struct arena arena;
    struct notes stages[STAGE_RECONSTRUCT + 1];
};

/* NULL if memory ran out. */
struct note_store *note_store_new(void);

/* Both accept NULL. */
struct note_store *note_store_hold(struct note_store *note_store);
void note_store_release(struct note_store *note_store);

/* For how many clients a note of that stage has shares. */
size_t note_store_count_shares(const struct note_store *note_store, enum stage stage);

/* Copies a note that the rounds have counted. */
muster_status note_store_add(struct note_store *note_store, enum stage stage,
                             const Muster__V1__Note *note, muster_error *error);
