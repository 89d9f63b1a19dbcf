#include "server/parameters/serve/expected_workers.h"

#include <muster/job.h>
#include <muster/kv.h>
#include <muster/node.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/text.h"
#include "common/protocol/parameters/parameter_wire.h"
#include "server/parameters/serve/progress.h"
#include "server/parameters/serve/steps.h"
#include "server/parameters/serve/worker_table.h"

/* The ids of the workers that are in the job and have not freed their parameter handles. */
struct worker_list {
    const muster_keys *gone;
    struct buffer ids;
    bool is_whole;
};

typedef char node_name[LIMIT_NAME_BYTES + 1];

static int compare_with_key(const void *text, const void *key)
{
    return strcmp(text, *(const char *const *)key);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void add_worker(const muster_colleague *colleague, void *context)
{
    struct worker_list *list = context;
    node_name id = "";
    TEXT_COPY(id, colleague->node_id);
    if (colleague->role == MUSTER_ROLE_WORKER &&
        bsearch(parameter_gone_key(id).text, list->gone->keys, list->gone->count, sizeof(char *),
                compare_with_key) == NULL)
        list->is_whole &= buffer_append(&list->ids, id, sizeof id);
}

static void apply_worker_list(struct parameter_server *server, struct worker_list *list,
                              bool is_first_time)
{
    const size_t count = buffer_size(&list->ids) / sizeof(node_name);
    node_name *ids = (node_name *)buffer_data(&list->ids);
    qsort(ids, count, sizeof *ids, compare_names);

    pthread_mutex_lock(&server->mutex);
    for (size_t i = 0; i < server->worker_table.count; i++) {
        struct worker_entry *worker = server->worker_table.workers[i];
        if (worker->connection == NULL &&
            bsearch(worker->node_id, ids, count, sizeof *ids, compare_names) == NULL)
            worker->is_expected = false;
    }
    for (size_t i = 0; is_first_time && i < MIN(count, LIMIT_PARAMETER_WORKERS); i++) {
        struct worker_entry *worker = worker_table_find_or_add(&server->worker_table, ids[i]);
        if (worker != NULL) {
            worker->is_expected = true;
            worker->clock = progress_step_range(server).end;
        }
    }
    steps_review(server);
    pthread_mutex_unlock(&server->mutex);
}

muster_status expected_workers_refresh(struct parameter_server *server, bool is_first_time,
                                       muster_error *error)
{
    muster_keys *gone;
    muster_status status = muster_kv_list(server->node, PARAMETER_GONE_PREFIX, &gone, error);
    struct worker_list list = {gone, .is_whole = true};
    if (status == MUSTER_OK)
        status = muster_node_list_colleagues(server->node, add_worker, &list, error);
    if (status == MUSTER_OK && !list.is_whole)
        status = error_no_memory(error);
    if (status == MUSTER_OK)
        apply_worker_list(server, &list, is_first_time);
    buffer_fini(&list.ids);
    muster_keys_free(gone);
    return status;
}
