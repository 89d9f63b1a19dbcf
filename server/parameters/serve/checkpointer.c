#include "server/parameters/serve/checkpointer.h"

#include <muster/kv.h>
#include <pthread.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/thread.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "server/parameters/core/packing.h"
#include "server/parameters/core/shard.h"
#include "server/parameters/serve/checkpoints.h"

/* The mutex is held for one shard at a time, so steps wait only while a shard is being copied. */
muster_status checkpointer_save(struct parameter_server *server, muster_error *error)
{
    pthread_mutex_lock(&server->mutex);
    const uint64_t changes = server->changes;
    pthread_mutex_unlock(&server->mutex);
    if (server->options.state == NULL || changes == server->saved_changes)
        return MUSTER_OK;

    struct buffer packed = {0};
    struct checkpoint_writer writer;
    checkpoint_writer_begin(&writer, &server->checkpoints, server->shard_set.lineage);
    for (size_t i = 0; i < SHARDS && writer.error.status == MUSTER_OK; i++) {
        const struct shard *shard = server->shard_set.shards[i];
        if (shard == NULL)
            continue;
        pthread_mutex_lock(&server->mutex);
        const bool is_packed = shard_pack(shard, &packed);
        pthread_mutex_unlock(&server->mutex);
        checkpoint_writer_add(&writer, &packed, is_packed);
    }
    buffer_fini(&packed);
    const muster_status status = checkpoint_writer_commit(&writer, true, error);
    if (status == MUSTER_OK) {
        server->saved_changes = changes;
        server->unsaved_shards = 0;
    }
    server->has_failed_to_save = status != MUSTER_OK;
    server->counters.checkpoints += status == MUSTER_OK;
    server->counters.failed_checkpoints += status != MUSTER_OK;
    return status;
}

void checkpointer_save_or_log(struct parameter_server *server)
{
    muster_error error;
    pthread_mutex_lock(&server->disk_mutex);
    if (checkpointer_save(server, &error) != MUSTER_OK)
        log_write(server->options.log, LOG_LEVEL_ERROR, "parameters: %s", error.message);
    pthread_mutex_unlock(&server->disk_mutex);
}

void checkpointer_save_after_departure(struct parameter_server *server)
{
    muster_error error;
    pthread_mutex_lock(&server->disk_mutex);
    if (checkpointer_save(server, &error) == MUSTER_OK) {
        checkpointer_clear_unstored_key(server);
    } else {
        log_write(server->options.log, LOG_LEVEL_ERROR, "parameters: %s", error.message);
        if (server->unstored_key.text[0] == '\0')
            server->unstored_key = parameter_unstored_key(server->server_id);
        muster_kv_set(server->node, server->unstored_key.text, error.message, strlen(error.message),
                      NULL);
    }
    pthread_mutex_unlock(&server->disk_mutex);
}

void checkpointer_clear_unstored_key(struct parameter_server *server)
{
    if (server->unstored_key.text[0] != '\0' && !server->has_failed_to_save &&
        muster_kv_delete(server->node, server->unstored_key.text, NULL, NULL) == MUSTER_OK)
        server->unstored_key.text[0] = '\0';
}

/* A move that was postponed or rolled back leaves another server with a copy that may have more
 * steps than this server's checkpoint. After a crash that copy would be chosen, although it lacks
 * the addition. So a whole checkpoint is written first. */
muster_status checkpointer_prepare_addition(struct parameter_server *server, muster_error *error)
{
    return server->saved_changes < server->sent_changes ? checkpointer_save(server, error)
                                                        : MUSTER_OK;
}

/* Frees the copies of shards that now belong to other servers. They were kept for a while in case
 * the scale-out was rolled back. */
static void drop_spares(struct parameter_server *server)
{
    pthread_mutex_lock(&server->mutex);
    const bool is_due = clock_now_ms() >= server->spares_due_ms;
    size_t kept = 0;
    for (size_t i = 0; is_due && i < SHARDS; i++) {
        struct shard **shard = &server->shard_set.shards[i];
        if (*shard == NULL || (i >= server->own.first && i < server->own.end))
            continue;
        if (server->keeps_spares) {
            kept++;
            continue;
        }
        server->changes += (*shard)->changes > 0;
        server->unsaved_shards &= ~(1ULL << i);
        shard_free(*shard);
        *shard = NULL;
    }
    if (kept > 0)
        log_write(server->options.log, LOG_LEVEL_WARNING,
                  "parameters: this server keeps its copies of %zu shards that have moved, because "
                  "another has no --state",
                  kept);
    if (is_due)
        server->spares_due_ms = DEADLINE_NEVER;
    pthread_mutex_unlock(&server->mutex);
}

void *checkpointer_run(void *context)
{
    struct parameter_server *server = context;
    int64_t save_ms = clock_now_ms() + server->options.checkpoint_interval_ms;
    for (;;) {
        pthread_mutex_lock(&server->mutex);
        while (!server->is_ending &&
               thread_condition_wait(&server->background_wakeup, &server->mutex,
                                     MIN(save_ms, server->spares_due_ms)))
            continue;
        const bool is_ending = server->is_ending;
        pthread_mutex_unlock(&server->mutex);
        if (is_ending)
            return NULL;

        pthread_mutex_lock(&server->disk_mutex);
        drop_spares(server);
        pthread_mutex_unlock(&server->disk_mutex);
        if (clock_now_ms() >= save_ms) {
            checkpointer_save_or_log(server);
            save_ms = clock_now_ms() + server->options.checkpoint_interval_ms;
        }
    }
}
