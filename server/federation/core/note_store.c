#include "server/federation/core/note_store.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "common/rpc/message.h"

struct note_store *note_store_new(void)
{
    struct note_store *note_store = calloc(1, sizeof *note_store);
    if (note_store != NULL) {
        note_store->holders = 1;
        note_store->arena = MESSAGE_ARENA_INIT;
    }
    return note_store;
}

struct note_store *note_store_hold(struct note_store *note_store)
{
    if (note_store != NULL)
        note_store->holders++;
    return note_store;
}

void note_store_release(struct note_store *note_store)
{
    if (note_store == NULL || --note_store->holders > 0)
        return;
    const struct notes *revealed = &note_store->stages[STAGE_RECONSTRUCT];
    for (size_t i = 0; i < revealed->count; i++)
        OPENSSL_cleanse(revealed->each[i]->shares.data, revealed->each[i]->shares.len);
    arena_fini(&note_store->arena);
    free(note_store);
}

size_t note_store_count_shares(const struct note_store *note_store, enum stage stage)
{
    return note_store->stages[stage == STAGE_SHARES ? STAGE_KEYS : STAGE_SHARES].count;
}

muster_status note_store_add(struct note_store *note_store, enum stage stage,
                             const Muster__V1__Note *note, muster_error *error)
{
    struct buffer bytes = {0};
    ProtobufCMessage *copy = NULL;
    const muster_status status =
        message_encode(&note->base, &bytes)
            ? message_decode(note->base.descriptor, buffer_data(&bytes), buffer_size(&bytes),
                             &note_store->arena, &copy, error)
            : error_no_memory(error);
    OPENSSL_cleanse(bytes.memory, buffer_size(&bytes));
    buffer_fini(&bytes);
    if (status != MUSTER_OK)
        return status;
    struct notes *notes = &note_store->stages[stage];
    size_t place = notes->count++;
    for (; place > 0 && strcmp(notes->each[place - 1]->client, note->client) > 0; place--)
        notes->each[place] = notes->each[place - 1];
    notes->each[place] = (Muster__V1__Note *)copy;
    return MUSTER_OK;
}
