/* A run's log of events, and the streams on which its nodes read it. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Drops all of the run's events. */
void events_free(struct run *run);

/* Appends a copy to the log, without recording or sending it. Returns NULL if memory ran out. */
struct job_event *events_keep(struct run *run, const struct job_event *event);

/* Fills in the event's sequence number, its time and the run's state. Then logs it and sends it on
 * every stream. */
void events_emit_whole(struct run *run, struct job_event *event);

/* Emits an event that has a cause. */
void events_emit(struct run *run, enum event_type type, const struct cause *cause,
                 uint64_t communicator_id);

/* Emits an event that has only a message. */
PRINTF_LIKE(3)
void events_announce(struct run *run, enum event_type type, const char *format, ...);

/* Handles SendEvent, and gives the event's sequence number. */
muster_status scheduler_send_event(const struct requester *requester, int32_t code,
                                   struct byte_string data, int64_t *sequence, muster_error *error);

/* Ends the node's stream if it has one, with success if `error` is NULL. */
void events_end_stream(struct node *node, const muster_error *error);

/* Opens the node's stream, in the place of any earlier one. The `pushed` effect gets the events
 * after that sequence number, and then each new one. */
muster_status scheduler_watch(struct node *node, uint64_t after_sequence, void *caller,
                              muster_error *error);
