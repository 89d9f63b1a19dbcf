/* A replica's bookkeeping for the attempt that is under way: its privacy cost, its result, and the
 * memory that it holds. */
#pragma once

#include "server/federation/core/replica_state.h"
#include "server/federation/core/rounds.h"

/* Releases the attempt's candidate model and notes. */
void replica_drop_attempt(struct replica *replica);

/* Spends privacy budget until the attempt has been charged for `draws` draws of noise. */
void replica_charge_privacy(struct replica *replica, int draws);

/* The rounds' `concluded` callback, whose context is the replica. It records the outcome and, after
 * a success, makes the candidate the latest model. */
void replica_conclude_attempt(void *context, const struct outcome *concluded);
