/* A node's control thread: one libevent loop that owns all of the node's control-plane state. Other
 * threads reach that state only by running a function there. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "common/base/error.h"
#include "common/net/loop.h"

struct control;

/* Makes the loop and starts the thread. */
muster_status control_new(struct control **out, muster_error *error);

/* Stops the thread and frees the loop, on which every event must have been freed. Accepts NULL. */
void control_free(struct control *control);

/* Gives the loop, which only the control thread may use. */
struct event_base *control_loop(const struct control *control);

/* Runs `function` on the control thread, and waits for it. The function must not block, and the
 * control thread itself must not call this. */
void control_run(struct control *control, void (*function)(void *), void *argument);

/* Sets the flag, and wakes the threads in control_await. They may then read whatever was written
 * before this call. */
void control_raise(struct control *control, atomic_bool *flag);

/* Sleeps until control_raise has set either flag, or the deadline has passed. */
void control_await(struct control *control, const atomic_bool *flag, const atomic_bool *other,
                   int64_t deadline_ms);
