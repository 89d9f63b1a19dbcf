/* The events that a node's program has not read yet. Any thread may use it. */
#pragma once

#include <muster/event.h>
#include <stdbool.h>

#include "common/base/error.h"

/* NULL, with errno, if memory or descriptors ran out. */
struct inbox *inbox_new(void);

/* It must have no callback. Accepts NULL. */
void inbox_free(struct inbox *inbox);

int inbox_fd(const struct inbox *inbox);

/* Never blocks. Past the limit, the oldest makes way and is counted as missed. */
void inbox_add(struct inbox *inbox, const muster_event *event);

/* One of the node's own, which has only a type and words. */
void inbox_add_own(struct inbox *inbox, int32_t type, const char *message);
void inbox_add_missed(struct inbox *inbox, uint64_t count);

/* False if there was none by the deadline. */
bool inbox_take(struct inbox *inbox, int64_t deadline_ms, muster_event *out);

bool inbox_has_callback(struct inbox *inbox);
bool inbox_is_callback_thread(struct inbox *inbox);

/* Waits for an earlier callback to have had every waiting event. Not from the callback's thread. */
muster_status inbox_set_callback(struct inbox *inbox, muster_event_callback *callback,
                                 void *context, muster_error *error);
