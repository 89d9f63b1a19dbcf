/* The doorman: a thread that answers workers' knocks, and looks out for workers that will never
 * knock. */
#include "server/parameters/parts.h"

#include <muster/kv.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"

enum {
    BELL_WAIT_MS = 500,
    BUSY_WAIT_MS = 20
};

static void join_the_ended(struct parameter_server *server)
{
    for (;;) {
        pthread_mutex_lock(&server->mutex);
        struct attendant *attendant = list_pop(&server->ended);
        pthread_mutex_unlock(&server->mutex);
        if (attendant == NULL)
            return;
        pthread_join(attendant->thread, NULL);
        free(attendant);
    }
}

static bool has_room(struct parameter_server *server)
{
    pthread_mutex_lock(&server->mutex);
    /* A worker's new link may come before its old one has ended. */
    const bool is_roomy = server->pairings < LIMIT_PAIRINGS && !server->is_leaving &&
                          server->attendants.count < 2 * LIMIT_PARAMETER_WORKERS;
    pthread_mutex_unlock(&server->mutex);
    return is_roomy;
}

static void admit(struct parameter_server *server, const char *knock)
{
    muster_error error;
    struct attendant *attendant = calloc(1, sizeof *attendant);
    if (attendant == NULL)
        return;
    attendant->server = server;
    TEXT_COPY(attendant->knock.text, knock);
    pthread_mutex_lock(&server->mutex);
    if (thread_start(&attendant->thread, "muster-attend", attendant_run, attendant, &error) ==
        MUSTER_OK) {
        list_append(&server->attendants, &attendant->in_server, attendant);
        server->pairings++;
    } else {
        log_write(server->options.log, LOG_LEVEL_WARNING, "parameters: %s", error.message);
        free(attendant);
    }
    pthread_mutex_unlock(&server->mutex);
}

/* The bell goes first, so that a knock which the list misses rings it anew. False if some are left.
 */
static bool answer_knocks(struct parameter_server *server)
{
    muster_keys *knocks = NULL;
    if (muster_kv_delete(server->node, parameter_bell(server->door).text, NULL, NULL) == MUSTER_OK)
        muster_kv_list(server->node, parameter_knocks(server->door).text, &knocks, NULL);
    size_t answered = 0;
    while (knocks != NULL && answered < knocks->count && has_room(server) &&
           muster_kv_delete(server->node, knocks->keys[answered], NULL, NULL) == MUSTER_OK)
        admit(server, knocks->keys[answered++]);
    const bool is_done = knocks != NULL && answered == knocks->count;
    muster_keys_free(knocks);
    return is_done;
}

/* A link tells of its worker's end. Of a worker without one, only the scheduler knows. */
static bool waits_for_the_unlinked(const struct parameter_server *server)
{
    bool is_any_unlinked = false;
    for (size_t i = 0; i < server->roster.count; i++)
        is_any_unlinked |= server->roster.workers[i]->attendant == NULL;
    return is_any_unlinked &&
           (server->tallies.waiting > 0 || server->roster.count == LIMIT_PARAMETER_WORKERS);
}

static void *keep_door(void *context)
{
    struct parameter_server *server = context;
    int64_t review_ms = 0;
    for (bool is_done = true, is_leaving = false; !is_leaving;) {
        const muster_status rung =
            is_done ? muster_kv_get(server->node, parameter_bell(server->door).text, BELL_WAIT_MS,
                                    NULL, NULL)
                    : MUSTER_OK;
        if (rung == MUSTER_OK)
            is_done = answer_knocks(server);
        join_the_ended(server);

        pthread_mutex_lock(&server->mutex);
        const bool is_failing = rung != MUSTER_OK && rung != MUSTER_DEADLINE_EXCEEDED;
        const int64_t pause_ms = clock_now_ms() + (is_failing ? BELL_WAIT_MS : BUSY_WAIT_MS);
        while (!server->is_leaving && (is_failing || !is_done) &&
               thread_condition_wait(&server->has_chore, &server->mutex, pause_ms))
            continue;
        is_leaving = server->is_leaving;
        const bool needs_review = waits_for_the_unlinked(server) && clock_now_ms() >= review_ms;
        pthread_mutex_unlock(&server->mutex);
        if (needs_review && !is_leaving && roster_review(server, false, NULL) == MUSTER_OK)
            review_ms = clock_now_ms() + BELL_WAIT_MS;
    }
    return NULL;
}

muster_status door_open(struct parameter_server *server, muster_node *node, muster_error *error)
{
    if (!random_fill(&server->door, sizeof server->door))
        return error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    server->door |= 1;
    server->node = node;
    const muster_status status =
        thread_start(&server->doorman, "muster-door", keep_door, server, error);
    if (status != MUSTER_OK)
        server->node = NULL;
    return status;
}

void door_close(struct parameter_server *server)
{
    pthread_mutex_lock(&server->mutex);
    server->is_leaving = true;
    pthread_cond_broadcast(&server->has_chore);
    LIST_EACH (struct attendant, attendant, &server->attendants, in_server)
        muster_comm_abort(attendant->pair, "the server is leaving");
    pthread_mutex_unlock(&server->mutex);
    muster_kv_set(server->node, parameter_bell(server->door).text, "", 0, NULL);
    pthread_join(server->doorman, NULL);

    pthread_mutex_lock(&server->mutex);
    while (server->attendants.count > 0)
        pthread_cond_wait(&server->has_news, &server->mutex);
    for (size_t i = 0; i < server->roster.count; i++)
        server->roster.workers[i]->is_expected = false;
    steps_review(server);
    server->is_leaving = false;
    pthread_mutex_unlock(&server->mutex);
    join_the_ended(server);
    server->node = NULL;
}
