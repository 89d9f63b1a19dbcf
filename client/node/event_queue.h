/* The events that a node's program has not read yet. Any thread may use it. */
#pragma once

#include <muster/event.h>
#include <stdbool.h>

#include "common/base/error.h"

/* NULL, with errno, if memory or descriptors ran out. */
struct event_queue *event_queue_new(void);

/* It must have no callback. Accepts NULL. */
void event_queue_free(struct event_queue *queue);

int event_queue_fd(const struct event_queue *queue);

/* Never blocks. Past the limit, the oldest makes way and is counted as missed. */
void event_queue_add(struct event_queue *queue, const muster_event *event);

/* One of the node's own, which has only a type and words. */
void event_queue_add_own(struct event_queue *queue, int32_t type, const char *message);
void event_queue_add_missed(struct event_queue *queue, uint64_t count);

/* False if there was none by the deadline. */
bool event_queue_take(struct event_queue *queue, int64_t deadline_ms, muster_event *out);

bool event_queue_has_callback(struct event_queue *queue);
bool event_queue_is_callback_thread(struct event_queue *queue);

/* Waits for an earlier callback to have had every waiting event. Not from the callback's thread. */
muster_status event_queue_set_callback(struct event_queue *queue, muster_event_callback *callback,
                                       void *context, muster_error *error);
