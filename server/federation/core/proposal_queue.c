#include "server/federation/core/proposal_queue.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/rpc/message.h"

struct proposal *proposal_new(const Muster__V1__Proposal *message, struct model *upload,
                              void *owner)
{
    struct proposal *proposal = calloc(1, sizeof *proposal);
    if (proposal == NULL || !message_encode(&message->base, &proposal->bytes)) {
        proposal_free(proposal);
        return NULL;
    }
    proposal->upload = model_hold(upload);
    proposal->owner = owner;
    return proposal;
}

void proposal_free(struct proposal *proposal)
{
    if (proposal == NULL)
        return;
    buffer_fini(&proposal->bytes);
    model_release(proposal->upload);
    free(proposal);
}

void replica_view_fini(struct replica_view *view)
{
    model_release(view->candidate);
    note_store_release(view->note_store);
}

struct proposal_queue *proposal_queue_new(void)
{
    struct proposal_queue *queue = calloc(1, sizeof *queue);
    if (queue == NULL)
        return NULL;
    pthread_mutex_init(&queue->lock, NULL);
    thread_condition_init(&queue->has_work);
    TEXT_COPY(queue->view.safe_mode, "the server is starting");
    queue->wakeup = descriptor_wakeup_new();
    if (queue->wakeup >= 0)
        return queue;
    proposal_queue_free(queue);
    return NULL;
}

void proposal_queue_free(struct proposal_queue *queue)
{
    if (queue == NULL)
        return;
    while (queue->waiting.count > 0)
        proposal_free(list_pop(&queue->waiting));
    while (queue->answered.count > 0)
        proposal_free(list_pop(&queue->answered));
    replica_view_fini(&queue->view);
    federation_state_clear(&queue->state);
    descriptor_close(queue->wakeup);
    pthread_cond_destroy(&queue->has_work);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static void move(struct list *from, struct list *to, size_t most)
{
    for (struct proposal *proposal; most > 0 && (proposal = list_first(from)) != NULL; most--)
        list_append(to, &proposal->entry, proposal);
}

static void answer_with_safe_mode(struct proposal_queue *queue, struct list *proposals)
{
    LIST_EACH (struct proposal, proposal, proposals, entry) {
        proposal->answer =
            answer_of(VERDICT_SAFE_MODE, SAFE_MODE_RETRY_MS, "%s", queue->view.safe_mode);
        proposal->refusal.status = MUSTER_OK;
    }
    move(proposals, &queue->answered, SIZE_MAX);
    descriptor_wakeup_signal(queue->wakeup);
}

void proposal_queue_add(struct proposal_queue *queue, struct proposal *proposal)
{
    pthread_mutex_lock(&queue->lock);
    proposal->is_waiting = queue->view.safe_mode[0] == '\0';
    list_append(&queue->waiting, &proposal->entry, proposal);
    if (proposal->is_waiting)
        pthread_cond_signal(&queue->has_work);
    else
        answer_with_safe_mode(queue, &queue->waiting);
    pthread_mutex_unlock(&queue->lock);
}

void proposal_queue_withdraw(struct proposal_queue *queue, struct proposal *proposal)
{
    pthread_mutex_lock(&queue->lock);
    proposal->owner = NULL;
    const bool is_ours = proposal->is_waiting;
    if (is_ours)
        list_remove(&proposal->entry);
    pthread_mutex_unlock(&queue->lock);
    if (is_ours)
        proposal_free(proposal);
}

static void copy_view(struct replica_view *to, const struct replica_view *from)
{
    model_hold(from->candidate);
    note_store_hold(from->note_store);
    replica_view_fini(to);
    *to = *from;
}

bool proposal_queue_collect(struct proposal_queue *queue, struct list *answered,
                            struct replica_view *view, struct federation_state *state)
{
    pthread_mutex_lock(&queue->lock);
    descriptor_wakeup_clear(queue->wakeup);
    move(&queue->answered, answered, SIZE_MAX);
    copy_view(view, &queue->view);
    const bool is_new = queue->is_state_new;
    if (is_new)
        federation_state_copy(state, &queue->state);
    queue->is_state_new = false;
    pthread_mutex_unlock(&queue->lock);
    return is_new;
}

void proposal_queue_stop(struct proposal_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->is_stopping = true;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(&queue->lock);
}

static void mark_taken(const struct list *proposals)
{
    LIST_EACH (struct proposal, proposal, proposals, entry)
        proposal->is_waiting = false;
}

void proposal_queue_take(struct proposal_queue *queue, int64_t deadline_ms, struct list *taken)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->waiting.count == 0 && !queue->is_stopping &&
           thread_condition_wait(&queue->has_work, &queue->lock, deadline_ms))
        continue;
    move(&queue->waiting, taken, LIMIT_TURN_PROPOSALS);
    mark_taken(taken);
    pthread_mutex_unlock(&queue->lock);
}

void proposal_queue_publish(struct proposal_queue *queue, struct list *answered,
                            const struct replica_view *view, const struct federation_state *state)
{
    pthread_mutex_lock(&queue->lock);
    move(answered, &queue->answered, SIZE_MAX);
    copy_view(&queue->view, view);
    if (state != NULL)
        federation_state_copy(&queue->state, state);
    queue->is_state_new |= state != NULL;
    descriptor_wakeup_signal(queue->wakeup);
    pthread_mutex_unlock(&queue->lock);
}

void proposal_queue_close(struct proposal_queue *queue, const char *reason, struct list *taken)
{
    pthread_mutex_lock(&queue->lock);
    copy_view(&queue->view, &(struct replica_view){.servers = queue->view.servers});
    text_escape(queue->view.safe_mode, sizeof queue->view.safe_mode, reason);
    answer_with_safe_mode(queue, taken);
    mark_taken(&queue->waiting);
    answer_with_safe_mode(queue, &queue->waiting);
    pthread_mutex_unlock(&queue->lock);
}

void proposal_queue_sleep(struct proposal_queue *queue, int64_t duration_ms)
{
    const int64_t deadline_ms = clock_now_ms() + duration_ms;
    pthread_mutex_lock(&queue->lock);
    while (!queue->is_stopping &&
           thread_condition_wait(&queue->has_work, &queue->lock, deadline_ms))
        continue;
    pthread_mutex_unlock(&queue->lock);
}
