#include "server/scheduler/core/services/events.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/services/receipts.h"

static void push(const struct node *node, const struct job_event *event)
{
    const struct scheduler_effects *effects = &node->run->scheduler->effects;
    effects->pushed(effects->context, node->watcher, event);
}

static size_t weight_of(const struct job_event *event)
{
    return sizeof *event + event->data_size + OVERHEAD_BYTES;
}

static void drop_oldest(struct run *run)
{
    struct job_event *event = list_pop(&run->event_log.kept);
    record_drop(run, RECORD_EVENT, event);
    retention_refund(run, weight_of(event));
    free(event);
}

void events_free(struct run *run)
{
    while (run->event_log.kept.count > 0)
        drop_oldest(run);
}

struct job_event *events_keep(struct run *run, const struct job_event *event)
{
    struct job_event *copy = malloc(sizeof *copy + event->data_size);
    if (copy == NULL)
        return NULL;
    *copy = *event;
    copy->data = (const uint8_t *)(copy + 1);
    if (event->data_size > 0)
        memcpy(copy + 1, event->data, event->data_size);
    list_append(&run->event_log.kept, &copy->in_run, copy);
    retention_charge(run, weight_of(copy));
    return copy;
}

void events_emit_whole(struct run *run, struct job_event *event)
{
    event->sequence = ++run->event_log.total;
    event->time_ms = run->scheduler->now_ms;
    event->state = run->state;
    event->epoch = run->epoch;
    event->workers = run->rank_tables[ROLE_WORKER].size;
    event->servers = run->rank_tables[ROLE_SERVER].size;
    if (events_keep(run, event) != NULL) {
        record_notable(run, RECORD_EVENT, event);
        while (run->event_log.kept.count > retention_history_limit(run, LIMIT_RUN_EVENTS))
            drop_oldest(run);
    } else {
        /* Memory ran out. A log with a gap would mislead, while an empty one tells a reader that it
         * is behind. */
        events_free(run);
        record_change(run, RECORD_RUN, run);
    }
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->watcher != NULL)
            push(node, event);
    }
}

void events_emit(struct run *run, enum event_type type, const struct cause *cause,
                 uint64_t communicator_id)
{
    struct job_event event = {.type = type, .cause = *cause, .communicator_id = communicator_id};
    events_emit_whole(run, &event);
}

void events_announce(struct run *run, enum event_type type, const char *format, ...)
{
    struct job_event event = {.type = type, .cause.error.rank = -1};
    va_list arguments;
    va_start(arguments, format);
    char words[sizeof event.cause.error.message];
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    text_escape(event.cause.error.message, sizeof words, words);
    events_emit_whole(run, &event);
}

muster_status scheduler_send_event(const struct requester *requester, int32_t code,
                                   struct byte_string data, int64_t *sequence, muster_error *error)
{
    if (data.size > LIMIT_EVENT_DATA_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the event's data is %zu bytes long; the limit is %d", data.size,
                         LIMIT_EVENT_DATA_BYTES);
    struct request_receipt *receipt;
    const muster_status status =
        receipt_begin(requester, sizeof(struct job_event) + data.size, &receipt, sequence, error);
    if (status != MUSTER_OK || receipt == NULL)
        return status;

    struct job_event event = {.type = EVENT_USER,
                              .cause = cause_of_node(requester->node),
                              .code = code,
                              .data = data.data,
                              .data_size = data.size};
    error_blame(&event.cause.error, MUSTER_OK, MUSTER_REASON_NONE, requester->node->rank,
                "%s sent event %d", node_label_of(requester->node).text, code);
    events_emit_whole(requester->run, &event);
    *sequence = (int64_t)event.sequence;
    return receipt_end(requester, receipt, MUSTER_OK, *sequence);
}

void events_end_stream(struct node *node, const muster_error *error)
{
    const struct scheduler_effects *effects = &node->run->scheduler->effects;
    if (node->watcher != NULL)
        effects->ended(effects->context, node->watcher, error);
    node->watcher = NULL;
    list_remove(&node->in_probers);
}

muster_status scheduler_watch(struct node *node, uint64_t after_sequence, void *caller,
                              muster_error *error)
{
    struct run *run = node->run;
    const uint64_t dropped = run->event_log.total - run->event_log.kept.count;
    if (after_sequence > run->event_log.total)
        return error_set(error, MUSTER_OUT_OF_RANGE,
                         "afterSequence is %" PRIu64 ", but the run has had only %" PRIu64
                         " events",
                         after_sequence, run->event_log.total);
    if (after_sequence < dropped)
        return error_set(error, MUSTER_OUT_OF_RANGE,
                         "afterSequence is %" PRIu64 ", but events up to %" PRIu64
                         " are gone: the run keeps its last %zu",
                         after_sequence, dropped, run->event_log.kept.count);

    muster_error superseded;
    error_set(&superseded, MUSTER_ABORTED, "node %s opened another event stream", node->id);
    events_end_stream(node, &superseded);
    node->watcher = caller;
    LIST_EACH (const struct job_event, event, &run->event_log.kept, in_run) {
        if (event->sequence > after_sequence)
            push(node, event);
    }
    if (!run_is_live(run) || node->is_retired || node_is_gone(node))
        events_end_stream(node, node_is_gone(node) ? &node->departure.fate : NULL);
    else if (node->features.can_probe && node->peer.inbound != INBOUND_NONE &&
             !node->liveness.is_hard_to_reach)
        list_append(&run->probers, &node->in_probers, node);
    return MUSTER_OK;
}
