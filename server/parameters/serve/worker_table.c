#include "server/parameters/serve/worker_table.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

struct worker_entry *worker_table_find_or_add(struct worker_table *worker_table,
                                              const char *node_id)
{
    size_t place = 0;
    while (place < worker_table->count &&
           strcmp(worker_table->workers[place]->node_id, node_id) < 0)
        place++;
    if (place < worker_table->count && strcmp(worker_table->workers[place]->node_id, node_id) == 0)
        return worker_table->workers[place];
    struct worker_entry *worker =
        worker_table->count < LIMIT_PARAMETER_WORKERS ? calloc(1, sizeof *worker) : NULL;
    if (worker == NULL)
        return NULL;
    TEXT_COPY(worker->node_id, node_id);
    memmove(worker_table->workers + place + 1, worker_table->workers + place,
            (worker_table->count++ - place) * sizeof worker);
    return worker_table->workers[place] = worker;
}

void worker_table_prune(struct worker_table *worker_table)
{
    size_t kept = 0;
    for (size_t i = 0; i < worker_table->count; i++) {
        if (worker_table->workers[i]->is_expected || worker_table->workers[i]->connection != NULL)
            worker_table->workers[kept++] = worker_table->workers[i];
        else
            free(worker_table->workers[i]);
    }
    worker_table->count = kept;
}
