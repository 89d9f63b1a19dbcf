#include "server/federation/core/board.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "common/rpc/message.h"

struct board *board_new(void)
{
    struct board *board = calloc(1, sizeof *board);
    if (board != NULL) {
        board->holders = 1;
        board->arena = MESSAGE_ARENA_INIT;
    }
    return board;
}

struct board *board_hold(struct board *board)
{
    if (board != NULL)
        board->holders++;
    return board;
}

void board_release(struct board *board)
{
    if (board == NULL || --board->holders > 0)
        return;
    const struct notes *revealed = &board->stages[STAGE_RECONSTRUCT];
    for (size_t i = 0; i < revealed->count; i++)
        OPENSSL_cleanse(revealed->each[i]->shares.data, revealed->each[i]->shares.len);
    arena_fini(&board->arena);
    free(board);
}

size_t board_count_shares(const struct board *board, enum stage stage)
{
    return board->stages[stage == STAGE_SHARES ? STAGE_KEYS : STAGE_SHARES].count;
}

muster_status board_add(struct board *board, enum stage stage, const Muster__V1__Note *note,
                        muster_error *error)
{
    struct buffer bytes = {0};
    ProtobufCMessage *copy = NULL;
    const muster_status status =
        message_encode(&note->base, &bytes)
            ? message_decode(note->base.descriptor, buffer_data(&bytes), buffer_size(&bytes),
                             &board->arena, &copy, error)
            : error_no_memory(error);
    OPENSSL_cleanse(bytes.memory, buffer_size(&bytes));
    buffer_fini(&bytes);
    if (status != MUSTER_OK)
        return status;
    struct notes *notes = &board->stages[stage];
    size_t place = notes->count++;
    for (; place > 0 && strcmp(notes->each[place - 1]->client, note->client) > 0; place--)
        notes->each[place] = notes->each[place - 1];
    notes->each[place] = (Muster__V1__Note *)copy;
    return MUSTER_OK;
}
