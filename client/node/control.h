/* A node's control thread: one libevent loop that owns all of the node's control-plane state. Other
 * threads reach that state only by running a function there. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/net/loop.h"

struct control;

muster_status control_new(struct control **out, muster_error *error);

/* Everything on the loop must have been freed. Accepts NULL. */
void control_free(struct control *control);

struct event_base *control_loop(const struct control *control);

/* Runs `task` on the control thread, and waits for it. Tasks never block. */
void control_run(struct control *control, void (*function)(void *), void *argument);

/* Sets the flag, and wakes the threads that wait. What was written before is theirs to read. */
void control_raise(struct control *control, atomic_bool *flag);

/* Sleeps until either flag is set, or the deadline has passed. */
void control_await(struct control *control, const atomic_bool *flag, const atomic_bool *other,
                   int64_t deadline_ms);
