/* The queue of events that a node's program has not read yet, and the thread that gives them to a
 * callback. Any thread may use it. */
#pragma once

#include <muster/event.h>
#include <stdbool.h>

#include "common/base/error.h"

/* Returns NULL, with errno set, if memory or descriptors ran out. */
struct event_queue *event_queue_new(void);

/* The queue must have no callback. Accepts NULL. */
void event_queue_free(struct event_queue *queue);

/* Gives a descriptor that is readable while the queue is not empty. */
int event_queue_fd(const struct event_queue *queue);

/* Copies an event in, without blocking. Past LIMIT_UNREAD_EVENTS, the oldest is dropped and counted
 * as missed. */
void event_queue_add(struct event_queue *queue, const muster_event *event);

/* Adds an event that the node itself raises, which has only a type and a message. */
void event_queue_add_own(struct event_queue *queue, int32_t type, const char *message);

/* Records that `count` events were lost at this point in the sequence. */
void event_queue_add_missed(struct event_queue *queue, uint64_t count);

/* Takes the oldest event. Returns false if none came by the deadline. */
bool event_queue_take(struct event_queue *queue, int64_t deadline_ms, muster_event *out);

bool event_queue_has_callback(struct event_queue *queue);
bool event_queue_is_callback_thread(struct event_queue *queue);

/* Replaces the callback, or removes it with NULL. This first waits for an earlier callback to be
 * given every event that is queued now, so the callback's own thread must not call it. */
muster_status event_queue_set_callback(struct event_queue *queue, muster_event_callback *callback,
                                       void *context, muster_error *error);
