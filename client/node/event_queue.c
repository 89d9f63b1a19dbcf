#include "client/node/event_queue.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/descriptor.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/base/thread.h"

struct queued_event {
    struct list_entry entry;
    uint64_t missed_before;
    muster_event event;
};

struct event_queue {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct list events;
    uint64_t missed_last; /* How many events were missed after the newest one in the list. */
    int wakeup;

    pthread_mutex_t callback_mutex; /* Held while the callback is changed. */
    pthread_t thread;
    muster_event_callback *callback;
    void *context;
    size_t events_left; /* Once the callback is to stop, how many more events it gets. */
    bool is_stopping;
    pid_t callback_tid; /* The id of the callback's thread, or 0. */
};

struct event_queue *event_queue_new(void)
{
    struct event_queue *queue = calloc(1, sizeof *queue);
    if (queue == NULL || (queue->wakeup = descriptor_wakeup_new()) < 0) {
        free(queue);
        return NULL;
    }
    pthread_mutex_init(&queue->mutex, NULL);
    pthread_mutex_init(&queue->callback_mutex, NULL);
    thread_condition_init(&queue->changed);
    return queue;
}

void event_queue_free(struct event_queue *queue)
{
    if (queue == NULL)
        return;
    while (queue->events.count > 0)
        free(list_pop(&queue->events));
    descriptor_close(queue->wakeup);
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->callback_mutex);
    pthread_mutex_destroy(&queue->mutex);
    free(queue);
}

int event_queue_fd(const struct event_queue *queue)
{
    return queue->wakeup;
}

static bool is_empty(const struct event_queue *queue)
{
    return queue->events.count == 0 && queue->missed_last == 0;
}

/* Adds a count of missed events, and then an event unless that is NULL. */
static void push(struct event_queue *queue, struct queued_event *queued_event, uint64_t missed)
{
    pthread_mutex_lock(&queue->mutex);
    if (is_empty(queue))
        descriptor_wakeup_signal(queue->wakeup);
    queue->missed_last += missed;
    if (queued_event != NULL) {
        queued_event->missed_before = queue->missed_last;
        queue->missed_last = 0;
        list_append(&queue->events, &queued_event->entry, queued_event);
    }
    if (queue->events.count > LIMIT_UNREAD_EVENTS) {
        struct queued_event *oldest = list_pop(&queue->events);
        ((struct queued_event *)list_first(&queue->events))->missed_before +=
            oldest->missed_before + 1;
        free(oldest);
    }
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->mutex);
}

void event_queue_add(struct event_queue *queue, const muster_event *event)
{
    struct queued_event *queued_event = malloc(sizeof *queued_event);
    if (queued_event != NULL)
        *queued_event = (struct queued_event){.event = *event};
    push(queue, queued_event, queued_event == NULL);
}

void event_queue_add_own(struct event_queue *queue, int32_t type, const char *message)
{
    muster_event event = {.size = sizeof event, .type = type, .rank = -1};
    TEXT_COPY(event.message, message);
    event_queue_add(queue, &event);
}

void event_queue_add_missed(struct event_queue *queue, uint64_t count)
{
    push(queue, NULL, count);
}

static void pop(struct event_queue *queue, muster_event *out)
{
    struct queued_event *queued_event = list_first(&queue->events);
    uint64_t *missed = queued_event != NULL ? &queued_event->missed_before : &queue->missed_last;
    if (queued_event == NULL || *missed > 0) {
        *out = (muster_event){
            .size = sizeof *out, .missed = *missed, .type = MUSTER_EVENT_MISSED, .rank = -1};
        text_append(out->message, sizeof out->message,
                    "%" PRIu64 " events are gone: they were not read in time", *missed);
        *missed = 0;
    } else {
        *out = queued_event->event;
        free(list_pop(&queue->events));
    }
    if (is_empty(queue))
        descriptor_wakeup_clear(queue->wakeup);
}

bool event_queue_take(struct event_queue *queue, int64_t deadline_ms, muster_event *out)
{
    pthread_mutex_lock(&queue->mutex);
    while (is_empty(queue) && thread_condition_wait(&queue->changed, &queue->mutex, deadline_ms))
        continue;
    const bool has_one = !is_empty(queue);
    if (has_one)
        pop(queue, out);
    pthread_mutex_unlock(&queue->mutex);
    return has_one;
}

static void *run_callbacks(void *context)
{
    struct event_queue *queue = context;
    pthread_mutex_lock(&queue->mutex);
    queue->callback_tid = gettid();
    while (!queue->is_stopping || (queue->events_left > 0 && !is_empty(queue))) {
        if (is_empty(queue)) {
            pthread_cond_wait(&queue->changed, &queue->mutex);
            continue;
        }
        muster_event event;
        pop(queue, &event);
        queue->events_left -= queue->is_stopping && event.type != MUSTER_EVENT_MISSED;
        pthread_mutex_unlock(&queue->mutex);
        queue->callback(&event, queue->context);
        pthread_mutex_lock(&queue->mutex);
    }
    pthread_mutex_unlock(&queue->mutex);
    return NULL;
}

bool event_queue_has_callback(struct event_queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    const bool has_callback = queue->callback != NULL;
    pthread_mutex_unlock(&queue->mutex);
    return has_callback;
}

bool event_queue_is_callback_thread(struct event_queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    const bool is_it = queue->callback_tid == gettid();
    pthread_mutex_unlock(&queue->mutex);
    return is_it;
}

static void change(struct event_queue *queue, muster_event_callback *callback, void *context)
{
    pthread_mutex_lock(&queue->mutex);
    queue->is_stopping = false;
    queue->callback_tid = 0;
    queue->callback = callback;
    queue->context = context;
    pthread_mutex_unlock(&queue->mutex);
}

muster_status event_queue_set_callback(struct event_queue *queue, muster_event_callback *callback,
                                       void *context, muster_error *error)
{
    pthread_mutex_lock(&queue->callback_mutex);
    if (queue->callback != NULL) {
        pthread_mutex_lock(&queue->mutex);
        queue->is_stopping = true;
        queue->events_left = queue->events.count;
        pthread_cond_broadcast(&queue->changed);
        pthread_mutex_unlock(&queue->mutex);
        pthread_join(queue->thread, NULL);
    }
    change(queue, callback, context);
    const muster_status status = callback != NULL ? thread_start(&queue->thread, "muster-events",
                                                                 run_callbacks, queue, error)
                                                  : MUSTER_OK;
    if (status != MUSTER_OK)
        change(queue, NULL, NULL);
    pthread_mutex_unlock(&queue->callback_mutex);
    return status;
}
