/* The scheduler as a pure state machine. It has no clock, socket or protobuf. Time and requests go
 * in through the functions whose names begin with scheduler_, and replies, pushed events and
 * records to store come out through struct scheduler_effects. One thread makes all calls.
 *
 * Every request follows the same rules. If it is refused, it changes nothing. A `caller` is any
 * pointer by which the owner knows a call, and each gets exactly one answer unless it is withdrawn.
 * A request that has a `struct waiter **out` may block: unless it fails, it is answered through an
 * effect, perhaps before the function returns. *out is the blocked call if the answer is still to
 * come, and otherwise NULL.
 *
 * This file holds only the scheduler's lifetime and its time. The rest is in these folders:
 *   model/       the structs
 *   runs/        creating, ending and forgetting runs
 *   membership/  registering, ranks, losses, finishing and scaling
 *   liveness/    judging when a silent node is lost
 *   groups/      forming communicators, and finding out why their calls are stuck
 *   services/    events, values, routes, barriers and log lines
 *   launchers/   giving ranks to `muster run` before its processes start
 *   status/      saying who is missing, and listing nodes */
#pragma once

#include "server/scheduler/core/model/scheduler_data.h"

/* Copies the effects. Returns NULL if memory ran out. */
struct scheduler *scheduler_new(const struct scheduler_effects *effects);

/* Accepts NULL. It causes no effects, so blocked callers are not answered. */
void scheduler_free(struct scheduler *scheduler);

/* Sets the time of the requests that follow, and fires the timers that are due. Times are stored
 * and shown, so they should count from 1970. */
void scheduler_advance(struct scheduler *scheduler, int64_t now_ms);

int64_t scheduler_now_ms(const struct scheduler *scheduler);

/* Returns when scheduler_advance must next be called, or DEADLINE_NEVER. */
int64_t scheduler_next_due_ms(const struct scheduler *scheduler);
