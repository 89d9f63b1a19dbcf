#include "client/node/control.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/descriptor.h"
#include "common/base/list.h"
#include "common/base/thread.h"

struct task {
    struct list_entry entry;
    void (*function)(void *);
    void *argument;
    bool is_done;
};

struct control {
    struct event_base *loop;
    int wakeup;
    struct event *wakeup_event;
    pthread_t thread;
    bool is_running;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct list tasks;
};

static void on_wakeup(int fd, short events UNUSED, void *context)
{
    struct control *control = context;
    descriptor_wakeup_clear(fd);
    pthread_mutex_lock(&control->mutex);
    struct task *task;
    while ((task = list_pop(&control->tasks)) != NULL) {
        pthread_mutex_unlock(&control->mutex);
        task->function(task->argument);
        pthread_mutex_lock(&control->mutex);
        task->is_done = true;
        pthread_cond_broadcast(&control->changed);
    }
    pthread_mutex_unlock(&control->mutex);
}

static void *run_loop(void *loop)
{
    event_base_dispatch(loop);
    return NULL;
}

muster_status control_new(struct control **out, muster_error *error)
{
    struct control *control = calloc(1, sizeof *control);
    if (control == NULL)
        return error_no_memory(error);

    thread_condition_init(&control->changed);
    pthread_mutex_init(&control->mutex, NULL);

    control->wakeup = descriptor_wakeup_new();
    control->loop = control->wakeup >= 0 ? loop_new() : NULL;
    if (control->loop != NULL)
        control->wakeup_event =
            event_new(control->loop, control->wakeup, EV_READ | EV_PERSIST, on_wakeup, control);
    const muster_status status =
        control->wakeup_event != NULL && event_add(control->wakeup_event, NULL) == 0
            ? thread_start(&control->thread, "muster-control", run_loop, control->loop, error)
            : error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "set up the control thread");
    control->is_running = status == MUSTER_OK;
    if (status == MUSTER_OK)
        *out = control;
    else
        control_free(control);
    return status;
}

static void stop_loop(void *loop)
{
    event_base_loopbreak(loop);
}

void control_free(struct control *control)
{
    if (control == NULL)
        return;
    if (control->is_running) {
        control_run(control, stop_loop, control->loop);
        pthread_join(control->thread, NULL);
    }
    loop_event_free(control->wakeup_event);
    loop_free(control->loop);
    descriptor_close(control->wakeup);
    pthread_cond_destroy(&control->changed);
    pthread_mutex_destroy(&control->mutex);
    free(control);
}

struct event_base *control_loop(const struct control *control)
{
    return control->loop;
}

void control_run(struct control *control, void (*function)(void *), void *argument)
{
    struct task task = {.function = function, .argument = argument};
    pthread_mutex_lock(&control->mutex);
    list_append(&control->tasks, &task.entry, &task);
    descriptor_wakeup_signal(control->wakeup);
    while (!task.is_done)
        pthread_cond_wait(&control->changed, &control->mutex);
    pthread_mutex_unlock(&control->mutex);
}

void control_raise(struct control *control, atomic_bool *flag)
{
    pthread_mutex_lock(&control->mutex);
    *flag = true;
    pthread_cond_broadcast(&control->changed);
    pthread_mutex_unlock(&control->mutex);
}

void control_await(struct control *control, const atomic_bool *flag, const atomic_bool *other,
                   int64_t deadline_ms)
{
    pthread_mutex_lock(&control->mutex);
    while (!*flag && !*other &&
           thread_condition_wait(&control->changed, &control->mutex, deadline_ms))
        continue;
    pthread_mutex_unlock(&control->mutex);
}
