/* Getting a segment from one process to another. One side listens on an abstract Unix socket, and
 * tells the other its name and a one-time token over their authenticated link. The other connects,
 * and sends the token with the segment. Nothing here blocks; every failure means "stay on TLS". */
#pragma once

#include "client/link/link.h"
#include "common/base/random.h"

struct memory_offer {
    int listener; /* -1 if there is no offer. */
    char name[TOKEN_DIGITS + 1];
    char token[TOKEN_DIGITS + 1];
};

bool memory_offer_init(struct memory_offer *offer);
void memory_offer_fini(struct memory_offer *offer);

/* The other side's end of the link, or NULL. */
struct link *memory_offer_answer(const char *name, const char *token);

/* The offering side's end, once the other has said that it answered; or NULL. */
struct link *memory_offer_collect(const struct memory_offer *offer);
