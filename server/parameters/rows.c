/* Overwriting rows. They are on the disk before any worker can read them. The disk is held until
 * they are in the shards too, so a whole checkpoint is either before their file or includes them.
 *
 * Setting rows is an update, so that a worker notices a copy that lacks them. For every shard, the
 * file has the revisions before and after. Reading it gives the second only to a shard that has the
 * first, since any other has lost something between. */
#include "server/parameters/parts.h"

struct row_update {
    uint64_t number;
    struct revision revisions[SHARDS][2];
};

/* With the mutex held. */
static void begin_update(struct parameter_server *server, struct row_update *update)
{
    update->number = ++server->update_numbers;
    EACH_OWN_SHARD (shard, server) {
        update->revisions[shard->index][0] = shard_revision(shard);
        update->revisions[shard->index][1] = losses_revision_of_rows(server, shard, update->number);
    }
}

/* Links the terms of each shard into a chain, in their order. */
static void chain_by_shard(const struct push *push, struct term *chains[SHARDS])
{
    struct term *terms = push->terms.memory;
    for (size_t i = push->term_count; i-- > 0;) {
        terms[i].next = chains[terms[i].slice->shard];
        chains[terms[i].slice->shard] = &terms[i];
    }
}

static bool pack_rows(const struct attendant *attendant, const struct term *chain, uint32_t shard,
                      const struct revision revisions[2], struct buffer *to)
{
    if (chain == NULL)
        return rows_pack(shard, NULL, revisions, to);
    const struct target *target = attendant->targets.memory;
    const struct term *terms = attendant->push.terms.memory;
    struct slice *record =
        slice_new(&target->definition->message, shard, &attendant->server->budget);
    if (record == NULL)
        return false;
    slice_omit_state(record);
    bool is_whole = true;
    for (const struct term *term = chain; is_whole && term != NULL; term = term->next) {
        size_t row;
        is_whole =
            slice_find_or_make(record, target->ids[term - terms], true, &row, NULL) == MUSTER_OK;
        if (is_whole)
            slice_write(record, row, term->values);
    }
    is_whole = is_whole && rows_pack(shard, record, revisions, to);
    slice_free(record);
    return is_whole;
}

static muster_status store(struct attendant *attendant, const struct row_update *update,
                           muster_error *error)
{
    struct parameter_server *server = attendant->server;
    struct term *chains[SHARDS] = {NULL};
    struct buffer packed = {0};
    struct draft draft;
    const muster_status status = keeper_prepare_addition(server, error);
    if (status != MUSTER_OK)
        return status;
    chain_by_shard(&attendant->push, chains);
    draft_begin(&draft, &server->checkpoints, server->holdings.lineage);
    for (uint32_t i = (uint32_t)server->own.first; i < server->own.end; i++)
        draft_add(&draft, &packed,
                  pack_rows(attendant, chains[i], i, update->revisions[i], &packed));
    buffer_fini(&packed);
    return draft_commit(&draft, false, error);
}

static void install(struct attendant *attendant, const struct row_update *update)
{
    struct parameter_server *server = attendant->server;
    const struct term *terms = attendant->push.terms.memory;
    pthread_mutex_lock(&server->mutex);
    for (const struct term *term = terms; term < terms + attendant->push.term_count; term++) {
        slice_write(term->slice, term->row, term->values);
        server->holdings.shards[term->slice->shard]->changes++;
    }
    losses_count_rows(server, update->number);
    pthread_mutex_unlock(&server->mutex);
}

muster_status rows_set(struct attendant *attendant, muster_error *error)
{
    struct parameter_server *server = attendant->server;
    const Muster__V1__ParameterRequest *request = attendant->request;
    if (request->n_items != 1 || request->items[0]->width == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "rows are set in one table at a time");
    pthread_mutex_lock(&server->disk);
    pthread_mutex_lock(&server->mutex);
    muster_status status = requests_check_layout(attendant, error);
    if (status == MUSTER_OK)
        status = push_prepare(attendant, error);
    const bool has_rows = status == MUSTER_OK && attendant->push.term_count > 0;
    struct row_update update = {0};
    if (has_rows)
        begin_update(server, &update);
    pthread_mutex_unlock(&server->mutex);

    if (has_rows && server->options.state != NULL)
        status = store(attendant, &update, error);
    if (has_rows && status == MUSTER_OK)
        install(attendant, &update);
    pthread_mutex_unlock(&server->disk);
    return status;
}
