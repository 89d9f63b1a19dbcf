#include "common/trust/reloader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    POLL_MS = 1000,
    /* How long the files must stay unchanged before they are read, since they may be copied in one
     * by one. */
    SETTLE_MS = 100,
    /* Broken files are retried, since a certificate that is not valid yet becomes valid without
     * changing. */
    RETRY_MS = 5000,
};

struct reloader {
    /* Used only on the loop. */
    struct event *wakeup_event;
    reloader_done *done;
    void *context;
    pthread_t thread;

    /* Used only by the reloader's thread. */
    struct credentials_source source;
    struct identity own;
    struct credentials *last; /* The latest good reading. */
    uint64_t seen_stamp;
    uint64_t tried_stamp;
    int64_t retry_ms;
    muster_error flaw;

    /* Guarded by the mutex. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    int wakeup;
    bool is_forced;
    bool is_reading;
    bool is_over;
    /* The owner freed the reloader during a read, so the thread must finish freeing it. */
    bool is_orphan;
    struct credentials *fresh;
    muster_error unreported;
};

static void destroy(struct reloader *reloader)
{
    credentials_release(reloader->fresh);
    credentials_release(reloader->last);
    pthread_cond_destroy(&reloader->changed);
    pthread_mutex_destroy(&reloader->mutex);
    free(reloader);
}

/* Refuses a certificate with another name. Leases belong to a name, so a caller that changed its
 * name would lose its lease. */
static muster_status check_same_name(const struct reloader *reloader,
                                     const struct credentials *fresh, muster_error *error)
{
    if (reloader->source.side == TLS_SERVER || reloader->own.kind == IDENTITY_STRANGER ||
        identity_equals(&reloader->own, &fresh->own))
        return MUSTER_OK;
    return error_set(error, MUSTER_FAILED_PRECONDITION,
                     "the certificate in %s is now that of %s, but this process is %s",
                     reloader->source.directory, identity_format(&fresh->own).text,
                     identity_format(&reloader->own).text);
}

/* Reads the files if that is due. Returns true if there is a result to report. */
static bool check_files(struct reloader *reloader, bool is_forced, struct credentials **fresh)
{
    const uint64_t before = reloader->seen_stamp;
    const uint64_t stamp = reloader->seen_stamp = credentials_stamp(&reloader->source);
    const bool is_new = stamp != reloader->tried_stamp;
    if (!is_forced && (stamp != before || (!is_new && clock_now_ms() < reloader->retry_ms)))
        return false;

    muster_error flaw = {MUSTER_OK};
    if (credentials_load(&reloader->source, fresh, &flaw) == MUSTER_OK)
        flaw.status = check_same_name(reloader, *fresh, &flaw);
    if (flaw.status == MUSTER_OK)
        revocations_keep(&(*fresh)->revocations, reloader->last->revocations.lists,
                         (*fresh)->authorities, &flaw);
    reloader->seen_stamp = credentials_stamp(&reloader->source);
    if (flaw.status != MUSTER_OK || reloader->seen_stamp != stamp) {
        credentials_release(*fresh);
        *fresh = NULL;
    }
    if (reloader->seen_stamp != stamp)
        return false;
    /* A mistake in another file must not keep a daemon open to a caller that was revoked. */
    if (flaw.status != MUSTER_OK && reloader->source.side == TLS_SERVER)
        *fresh = credentials_reload_revocations(reloader->last, &reloader->source);
    const bool is_news = *fresh != NULL || is_forced || reloader->flaw.status == MUSTER_OK ||
                         strcmp(flaw.message, reloader->flaw.message) != 0;
    reloader->tried_stamp = stamp;
    reloader->retry_ms = flaw.status == MUSTER_OK ? DEADLINE_NEVER : clock_now_ms() + RETRY_MS;
    reloader->flaw = flaw;
    return is_news;
}

static void post(struct reloader *reloader, struct credentials *fresh)
{
    reloader->unreported = reloader->flaw;
    if (fresh != NULL) {
        credentials_release(reloader->last);
        reloader->last = credentials_hold(fresh);
        credentials_release(reloader->fresh);
        reloader->fresh = fresh;
    }
    if (!reloader->is_over)
        descriptor_wakeup_signal(reloader->wakeup);
}

static void *watch(void *context)
{
    struct reloader *reloader = context;
    pthread_mutex_lock(&reloader->mutex);
    while (!reloader->is_over) {
        const int64_t due_ms =
            clock_now_ms() + (reloader->seen_stamp != reloader->tried_stamp ? SETTLE_MS : POLL_MS);
        while (!reloader->is_over && !reloader->is_forced &&
               thread_condition_wait(&reloader->changed, &reloader->mutex, due_ms))
            continue;
        if (reloader->is_over)
            break;
        const bool is_forced = reloader->is_forced;
        reloader->is_forced = false;
        reloader->is_reading = true;
        pthread_mutex_unlock(&reloader->mutex);
        struct credentials *fresh = NULL;
        const bool has_news = check_files(reloader, is_forced, &fresh);
        pthread_mutex_lock(&reloader->mutex);
        reloader->is_reading = false;
        if (has_news)
            post(reloader, fresh);
    }
    const bool is_orphan = reloader->is_orphan;
    pthread_mutex_unlock(&reloader->mutex);
    if (is_orphan)
        destroy(reloader);
    return NULL;
}

static void on_wakeup(int fd, short events UNUSED, void *context)
{
    struct reloader *reloader = context;
    descriptor_wakeup_clear(fd);
    pthread_mutex_lock(&reloader->mutex);
    struct credentials *fresh = reloader->fresh;
    const muster_error flaw = reloader->unreported;
    reloader->fresh = NULL;
    reloader->unreported.status = MUSTER_OK;
    pthread_mutex_unlock(&reloader->mutex);
    if (fresh != NULL)
        reloader->done(reloader->context, fresh, NULL);
    if (flaw.status != MUSTER_OK)
        reloader->done(reloader->context, NULL, &flaw);
    credentials_release(fresh);
}

/* Makes the path absolute, since the program may change its directory. Links are not resolved,
 * since it is the links that change. */
static void make_absolute(char path[LIMIT_PATH_BYTES + 1])
{
    char here[LIMIT_PATH_BYTES + 1];
    if (path[0] != '\0' && path[0] != '/' && getcwd(here, sizeof here) != NULL &&
        text_append(here, sizeof here, "/%s", path))
        memcpy(path, here, sizeof here);
}

muster_status reloader_new(struct event_base *loop, struct credentials *current,
                           reloader_done *done, void *context, struct reloader **out,
                           muster_error *error)
{
    struct reloader *reloader = malloc(sizeof *reloader);
    if (reloader == NULL)
        return error_no_memory(error);
    *reloader = (struct reloader){
        .done = done,
        .context = context,
        .source = current->source,
        .own = current->own,
        .last = credentials_hold(current),
        .seen_stamp = current->stamp,
        .tried_stamp = current->stamp,
        .retry_ms = DEADLINE_NEVER,
        .wakeup = descriptor_wakeup_new(),
    };
    make_absolute(reloader->source.directory);
    make_absolute(reloader->source.fallback_ca);
    make_absolute(reloader->source.policy);
    pthread_mutex_init(&reloader->mutex, NULL);
    thread_condition_init(&reloader->changed);
    if (reloader->wakeup >= 0)
        reloader->wakeup_event =
            event_new(loop, reloader->wakeup, EV_READ | EV_PERSIST, on_wakeup, reloader);
    const muster_status status =
        reloader->wakeup_event != NULL && event_add(reloader->wakeup_event, NULL) == 0
            ? thread_start(&reloader->thread, "muster-reload", watch, reloader, error)
            : error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "watch the certificates");
    if (status == MUSTER_OK) {
        *out = reloader;
        return MUSTER_OK;
    }
    loop_event_free(reloader->wakeup_event);
    descriptor_close(reloader->wakeup);
    destroy(reloader);
    return status;
}

void reloader_reload_now(struct reloader *reloader)
{
    pthread_mutex_lock(&reloader->mutex);
    reloader->is_forced = true;
    pthread_cond_signal(&reloader->changed);
    pthread_mutex_unlock(&reloader->mutex);
}

void reloader_free(struct reloader *reloader)
{
    if (reloader == NULL)
        return;
    const pthread_t thread = reloader->thread;
    event_free(reloader->wakeup_event);
    pthread_mutex_lock(&reloader->mutex);
    descriptor_close(reloader->wakeup);
    reloader->is_over = true;
    const bool is_orphan = reloader->is_orphan = reloader->is_reading;
    pthread_cond_signal(&reloader->changed);
    pthread_mutex_unlock(&reloader->mutex);
    if (is_orphan) {
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    destroy(reloader);
}
