/* The workers that a server knows of. */
#include "server/parameters/parts.h"

#include <muster/job.h>
#include <muster/kv.h>
#include <string.h>

#include "common/base/text.h"

struct worker *roster_enrol(struct roster *roster, const char *node_id)
{
    size_t place = 0;
    while (place < roster->count && strcmp(roster->workers[place]->node_id, node_id) < 0)
        place++;
    if (place < roster->count && strcmp(roster->workers[place]->node_id, node_id) == 0)
        return roster->workers[place];
    struct worker *worker =
        roster->count < LIMIT_PARAMETER_WORKERS ? calloc(1, sizeof *worker) : NULL;
    if (worker == NULL)
        return NULL;
    TEXT_COPY(worker->node_id, node_id);
    memmove(roster->workers + place + 1, roster->workers + place,
            (roster->count++ - place) * sizeof worker);
    return roster->workers[place] = worker;
}

void roster_tidy(struct parameter_server *server)
{
    struct roster *roster = &server->roster;
    size_t kept = 0;
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->workers[i]->is_expected || roster->workers[i]->attendant != NULL)
            roster->workers[kept++] = roster->workers[i];
        else
            free(roster->workers[i]);
    }
    roster->count = kept;
}

/* The ids of the workers that are in the job and have not freed their handles. */
struct census {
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

static void count_in(const muster_colleague *colleague, void *context)
{
    struct census *census = context;
    node_name id = "";
    TEXT_COPY(id, colleague->node_id);
    if (colleague->role == MUSTER_ROLE_WORKER &&
        bsearch(parameter_gone(id).text, census->gone->keys, census->gone->count, sizeof(char *),
                compare_with_key) == NULL)
        census->is_whole &= buffer_append(&census->ids, id, sizeof id);
}

static void take_census(struct parameter_server *server, struct census *census, bool is_founding)
{
    const size_t count = buffer_size(&census->ids) / sizeof(node_name);
    node_name *ids = (node_name *)buffer_data(&census->ids);
    qsort(ids, count, sizeof *ids, compare_names);

    pthread_mutex_lock(&server->mutex);
    for (size_t i = 0; i < server->roster.count; i++) {
        struct worker *worker = server->roster.workers[i];
        if (worker->attendant == NULL &&
            bsearch(worker->node_id, ids, count, sizeof *ids, compare_names) == NULL)
            worker->is_expected = false;
    }
    for (size_t i = 0; is_founding && i < MIN(count, LIMIT_PARAMETER_WORKERS); i++) {
        struct worker *worker = roster_enrol(&server->roster, ids[i]);
        if (worker != NULL) {
            worker->is_expected = true;
            worker->clock = steps_of_shards(server).end;
        }
    }
    steps_review(server);
    pthread_mutex_unlock(&server->mutex);
}

muster_status roster_review(struct parameter_server *server, bool is_founding, muster_error *error)
{
    muster_keys *gone;
    muster_status status = muster_kv_list(server->node, PARAMETER_GONE_PREFIX, &gone, error);
    struct census census = {gone, .is_whole = true};
    if (status == MUSTER_OK)
        status = muster_node_list_colleagues(server->node, count_in, &census, error);
    if (status == MUSTER_OK && !census.is_whole)
        status = error_no_memory(error);
    if (status == MUSTER_OK)
        take_census(server, &census, is_founding);
    buffer_fini(&census.ids);
    muster_keys_free(gone);
    return status;
}
