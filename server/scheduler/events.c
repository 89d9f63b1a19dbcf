/* A run's log of events, and the streams that read it. */
#include "server/scheduler/parts.h"

#include <inttypes.h>
#include <stdlib.h>

static void push(const struct node *node, const struct event *event)
{
    const struct scheduler_effects *effects = &node->run->scheduler->effects;
    effects->pushed(effects->context, node->watcher, event);
}

void events_free(struct run *run)
{
    while (run->events.count > 0)
        free(list_pop(&run->events));
}

static void keep(struct run *run, const struct event *event)
{
    struct event *copy =
        run->events.count == LIMIT_RUN_EVENTS ? list_pop(&run->events) : malloc(sizeof *copy);
    if (copy == NULL) {
        /* A log with a hole would mislead; an empty one tells a reader that it is too far behind.
         */
        events_free(run);
        return;
    }
    *copy = *event;
    list_append(&run->events, &copy->in_run, copy);
}

void events_emit(struct run *run, enum event_type type, const struct cause *cause,
                 uint64_t communicator_id)
{
    struct event event = {
        .sequence = ++run->event_count,
        .type = type,
        .state = run->state,
        .epoch = run->epoch,
        .communicator_id = communicator_id,
    };
    if (cause != NULL)
        event.cause = *cause;
    keep(run, &event);
    scheduler_record((struct record){RECORD_EVENT, .run = run, .event = &event});
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->watcher != NULL)
            push(node, &event);
    }
}

void events_end_stream(struct node *node, const muster_error *error)
{
    const struct scheduler_effects *effects = &node->run->scheduler->effects;
    if (node->watcher != NULL)
        effects->ended(effects->context, node->watcher, error);
    node->watcher = NULL;
    list_remove(&node->in_witnesses);
}

muster_status scheduler_watch(struct node *node, uint64_t after_sequence, void *caller,
                              muster_error *error)
{
    struct run *run = node->run;
    const uint64_t dropped = run->event_count - run->events.count;
    if (after_sequence > run->event_count)
        return error_set(error, MUSTER_OUT_OF_RANGE,
                         "afterSequence is %" PRIu64 ", but the run has had only %" PRIu64
                         " events",
                         after_sequence, run->event_count);
    if (after_sequence < dropped)
        return error_set(error, MUSTER_OUT_OF_RANGE,
                         "afterSequence is %" PRIu64 ", but events up to %" PRIu64
                         " are gone: a run keeps its last %d",
                         after_sequence, dropped, LIMIT_RUN_EVENTS);

    muster_error superseded;
    error_set(&superseded, MUSTER_ABORTED, "node %s opened another event stream", node->id);
    events_end_stream(node, &superseded);
    node->watcher = caller;
    LIST_EACH (const struct event, event, &run->events, in_run) {
        if (event->sequence > after_sequence)
            push(node, event);
    }
    if (!run_is_live(run) || node->in_run.list == &run->retired)
        events_end_stream(node, NULL);
    else if (node->can_probe)
        list_append(&run->witnesses, &node->in_witnesses, node);
    return MUSTER_OK;
}
