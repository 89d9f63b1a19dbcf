/* How we use libevent: one thread to a loop, and times in milliseconds. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

/* Returns NULL if memory or descriptors ran out. */
struct event_base *loop_new(void);

/* Accepts NULL. */
void loop_free(struct event_base *loop);

/* Accepts NULL. */
void loop_event_free(struct event *event);

/* Adds the event with a timeout, or moves its timeout. */
void loop_after(struct event *event, int64_t delay_ms);

/* Like loop_after, for a deadline. DEADLINE_NEVER removes the event. */
void loop_at(struct event *event, int64_t deadline_ms);

/* Runs the event's callback once the current callback has returned. */
void loop_soon(struct event *event);
