#include "server/federation/core/desk.h"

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

void view_fini(struct view *view)
{
    model_release(view->candidate);
    board_release(view->board);
}

struct desk *desk_new(void)
{
    struct desk *desk = calloc(1, sizeof *desk);
    if (desk == NULL)
        return NULL;
    pthread_mutex_init(&desk->lock, NULL);
    thread_condition_init(&desk->has_work);
    TEXT_COPY(desk->view.safe_mode, "the server is starting");
    desk->wakeup = descriptor_wakeup_new();
    if (desk->wakeup >= 0)
        return desk;
    desk_free(desk);
    return NULL;
}

void desk_free(struct desk *desk)
{
    if (desk == NULL)
        return;
    while (desk->waiting.count > 0)
        proposal_free(list_pop(&desk->waiting));
    while (desk->answered.count > 0)
        proposal_free(list_pop(&desk->answered));
    view_fini(&desk->view);
    ledger_clear(&desk->ledger);
    descriptor_close(desk->wakeup);
    pthread_cond_destroy(&desk->has_work);
    pthread_mutex_destroy(&desk->lock);
    free(desk);
}

static void move(struct list *from, struct list *to, size_t most)
{
    for (struct proposal *proposal; most > 0 && (proposal = list_first(from)) != NULL; most--)
        list_append(to, &proposal->entry, proposal);
}

static void turn_away(struct desk *desk, struct list *proposals)
{
    LIST_EACH (struct proposal, proposal, proposals, entry) {
        proposal->answer =
            answer_of(VERDICT_SAFE_MODE, SAFE_MODE_RETRY_MS, "%s", desk->view.safe_mode);
        proposal->refusal.status = MUSTER_OK;
    }
    move(proposals, &desk->answered, SIZE_MAX);
    descriptor_wakeup_signal(desk->wakeup);
}

void desk_propose(struct desk *desk, struct proposal *proposal)
{
    pthread_mutex_lock(&desk->lock);
    proposal->is_waiting = desk->view.safe_mode[0] == '\0';
    list_append(&desk->waiting, &proposal->entry, proposal);
    if (proposal->is_waiting)
        pthread_cond_signal(&desk->has_work);
    else
        turn_away(desk, &desk->waiting);
    pthread_mutex_unlock(&desk->lock);
}

void desk_withdraw(struct desk *desk, struct proposal *proposal)
{
    pthread_mutex_lock(&desk->lock);
    proposal->owner = NULL;
    const bool is_ours = proposal->is_waiting;
    if (is_ours)
        list_remove(&proposal->entry);
    pthread_mutex_unlock(&desk->lock);
    if (is_ours)
        proposal_free(proposal);
}

static void copy_view(struct view *to, const struct view *from)
{
    model_hold(from->candidate);
    board_hold(from->board);
    view_fini(to);
    *to = *from;
}

bool desk_collect(struct desk *desk, struct list *answered, struct view *view,
                  struct ledger *ledger)
{
    pthread_mutex_lock(&desk->lock);
    descriptor_wakeup_clear(desk->wakeup);
    move(&desk->answered, answered, SIZE_MAX);
    copy_view(view, &desk->view);
    const bool is_new = desk->is_ledger_new;
    if (is_new)
        ledger_copy(ledger, &desk->ledger);
    desk->is_ledger_new = false;
    pthread_mutex_unlock(&desk->lock);
    return is_new;
}

void desk_stop(struct desk *desk)
{
    pthread_mutex_lock(&desk->lock);
    desk->is_stopping = true;
    pthread_cond_signal(&desk->has_work);
    pthread_mutex_unlock(&desk->lock);
}

static void mark_taken(const struct list *proposals)
{
    LIST_EACH (struct proposal, proposal, proposals, entry)
        proposal->is_waiting = false;
}

void desk_take(struct desk *desk, int64_t deadline_ms, struct list *taken)
{
    pthread_mutex_lock(&desk->lock);
    while (desk->waiting.count == 0 && !desk->is_stopping &&
           thread_condition_wait(&desk->has_work, &desk->lock, deadline_ms))
        continue;
    move(&desk->waiting, taken, LIMIT_TURN_PROPOSALS);
    mark_taken(taken);
    pthread_mutex_unlock(&desk->lock);
}

void desk_post(struct desk *desk, struct list *answered, const struct view *view,
               const struct ledger *ledger)
{
    pthread_mutex_lock(&desk->lock);
    move(answered, &desk->answered, SIZE_MAX);
    copy_view(&desk->view, view);
    if (ledger != NULL)
        ledger_copy(&desk->ledger, ledger);
    desk->is_ledger_new |= ledger != NULL;
    descriptor_wakeup_signal(desk->wakeup);
    pthread_mutex_unlock(&desk->lock);
}

void desk_close(struct desk *desk, const char *reason, struct list *taken)
{
    pthread_mutex_lock(&desk->lock);
    copy_view(&desk->view, &(struct view){.servers = desk->view.servers});
    text_escape(desk->view.safe_mode, sizeof desk->view.safe_mode, reason);
    turn_away(desk, taken);
    mark_taken(&desk->waiting);
    turn_away(desk, &desk->waiting);
    pthread_mutex_unlock(&desk->lock);
}

void desk_sleep(struct desk *desk, int64_t duration_ms)
{
    const int64_t deadline_ms = clock_now_ms() + duration_ms;
    pthread_mutex_lock(&desk->lock);
    while (!desk->is_stopping && thread_condition_wait(&desk->has_work, &desk->lock, deadline_ms))
        continue;
    pthread_mutex_unlock(&desk->lock);
}
