#include "client/node/inbox.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "common/base/thread.h"

struct letter {
    struct list_entry entry;
    uint64_t missed_before;
    muster_event event;
};

struct inbox {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct list letters;
    uint64_t missed_last; /* After the last letter. */
    int wakeup;

    pthread_mutex_t setting; /* Held while the callback is changed. */
    pthread_t thread;
    muster_event_callback *callback;
    void *context;
    size_t owed; /* Once it is to stop, how many more events the callback gets. */
    bool is_stopping;
    pid_t server; /* The id of that thread, or 0. */
};

struct inbox *inbox_new(void)
{
    struct inbox *inbox = calloc(1, sizeof *inbox);
    if (inbox == NULL || (inbox->wakeup = descriptor_wakeup_new()) < 0) {
        free(inbox);
        return NULL;
    }
    pthread_mutex_init(&inbox->mutex, NULL);
    pthread_mutex_init(&inbox->setting, NULL);
    thread_condition_init(&inbox->changed);
    return inbox;
}

void inbox_free(struct inbox *inbox)
{
    if (inbox == NULL)
        return;
    while (inbox->letters.count > 0)
        free(list_pop(&inbox->letters));
    descriptor_close(inbox->wakeup);
    pthread_cond_destroy(&inbox->changed);
    pthread_mutex_destroy(&inbox->setting);
    pthread_mutex_destroy(&inbox->mutex);
    free(inbox);
}

int inbox_fd(const struct inbox *inbox)
{
    return inbox->wakeup;
}

static bool is_empty(const struct inbox *inbox)
{
    return inbox->letters.count == 0 && inbox->missed_last == 0;
}

/* Takes a letter, or with NULL only a count of missed ones. */
static void post(struct inbox *inbox, struct letter *letter, uint64_t missed)
{
    pthread_mutex_lock(&inbox->mutex);
    if (is_empty(inbox))
        descriptor_wakeup_signal(inbox->wakeup);
    inbox->missed_last += missed;
    if (letter != NULL) {
        letter->missed_before = inbox->missed_last;
        inbox->missed_last = 0;
        list_append(&inbox->letters, &letter->entry, letter);
    }
    if (inbox->letters.count > LIMIT_UNREAD_EVENTS) {
        struct letter *oldest = list_pop(&inbox->letters);
        ((struct letter *)list_first(&inbox->letters))->missed_before += oldest->missed_before + 1;
        free(oldest);
    }
    pthread_cond_broadcast(&inbox->changed);
    pthread_mutex_unlock(&inbox->mutex);
}

void inbox_add(struct inbox *inbox, const muster_event *event)
{
    struct letter *letter = malloc(sizeof *letter);
    if (letter != NULL)
        *letter = (struct letter){.event = *event};
    post(inbox, letter, letter == NULL);
}

void inbox_add_own(struct inbox *inbox, int32_t type, const char *message)
{
    muster_event event = {sizeof event, .type = type, .rank = -1};
    TEXT_COPY(event.message, message);
    inbox_add(inbox, &event);
}

void inbox_add_missed(struct inbox *inbox, uint64_t count)
{
    post(inbox, NULL, count);
}

static void pop(struct inbox *inbox, muster_event *out)
{
    struct letter *letter = list_first(&inbox->letters);
    uint64_t *missed = letter != NULL ? &letter->missed_before : &inbox->missed_last;
    if (letter == NULL || *missed > 0) {
        *out = (muster_event){sizeof *out, .missed = *missed, MUSTER_EVENT_MISSED, -1};
        text_append(out->message, sizeof out->message,
                    "%" PRIu64 " events are gone: they were not read in time", *missed);
        *missed = 0;
    } else {
        *out = letter->event;
        free(list_pop(&inbox->letters));
    }
    if (is_empty(inbox))
        descriptor_wakeup_clear(inbox->wakeup);
}

bool inbox_take(struct inbox *inbox, int64_t deadline_ms, muster_event *out)
{
    pthread_mutex_lock(&inbox->mutex);
    while (is_empty(inbox) && thread_condition_wait(&inbox->changed, &inbox->mutex, deadline_ms))
        continue;
    const bool has_one = !is_empty(inbox);
    if (has_one)
        pop(inbox, out);
    pthread_mutex_unlock(&inbox->mutex);
    return has_one;
}

static void *serve(void *context)
{
    struct inbox *inbox = context;
    pthread_mutex_lock(&inbox->mutex);
    inbox->server = gettid();
    while (!inbox->is_stopping || (inbox->owed > 0 && !is_empty(inbox))) {
        if (is_empty(inbox)) {
            pthread_cond_wait(&inbox->changed, &inbox->mutex);
            continue;
        }
        muster_event event;
        pop(inbox, &event);
        inbox->owed -= inbox->is_stopping && event.type != MUSTER_EVENT_MISSED;
        pthread_mutex_unlock(&inbox->mutex);
        inbox->callback(&event, inbox->context);
        pthread_mutex_lock(&inbox->mutex);
    }
    pthread_mutex_unlock(&inbox->mutex);
    return NULL;
}

bool inbox_has_callback(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->mutex);
    const bool has_callback = inbox->callback != NULL;
    pthread_mutex_unlock(&inbox->mutex);
    return has_callback;
}

bool inbox_is_callback_thread(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->mutex);
    const bool is_it = inbox->server == gettid();
    pthread_mutex_unlock(&inbox->mutex);
    return is_it;
}

static void change(struct inbox *inbox, muster_event_callback *callback, void *context)
{
    pthread_mutex_lock(&inbox->mutex);
    inbox->is_stopping = false;
    inbox->server = 0;
    inbox->callback = callback;
    inbox->context = context;
    pthread_mutex_unlock(&inbox->mutex);
}

muster_status inbox_set_callback(struct inbox *inbox, muster_event_callback *callback,
                                 void *context, muster_error *error)
{
    pthread_mutex_lock(&inbox->setting);
    if (inbox->callback != NULL) {
        pthread_mutex_lock(&inbox->mutex);
        inbox->is_stopping = true;
        inbox->owed = inbox->letters.count;
        pthread_cond_broadcast(&inbox->changed);
        pthread_mutex_unlock(&inbox->mutex);
        pthread_join(inbox->thread, NULL);
    }
    change(inbox, callback, context);
    const muster_status status =
        callback != NULL ? thread_start(&inbox->thread, "muster-events", serve, inbox, error)
                         : MUSTER_OK;
    if (status != MUSTER_OK)
        change(inbox, NULL, NULL);
    pthread_mutex_unlock(&inbox->setting);
    return status;
}
