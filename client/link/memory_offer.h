/* Passes a shared memory segment from one process to another. One side listens on an abstract Unix
 * socket, and tells the other its name and a one-time token over their authenticated connection.
 * The other connects, and sends the token with the segment. Nothing here blocks. After any failure,
 * as between different hosts, the link simply stays on TLS. */
#pragma once

#include "client/link/link.h"
#include "common/base/random.h"

struct memory_offer {
    int listener; /* This is -1 if there is no offer. */
    char name[TOKEN_DIGITS + 1];
    char token[TOKEN_DIGITS + 1];
};

/* Makes a name and a token, and listens. Returns false if that fails. */
bool memory_offer_init(struct memory_offer *offer);
void memory_offer_fini(struct memory_offer *offer);

/* Answers an offer with a new segment. Returns the answering side's end of the link, or NULL. */
struct link *memory_offer_answer(const char *name, const char *token);

/* Returns the offering side's end of the link, or NULL. Call it once the other side has said that
 * it answered. */
struct link *memory_offer_collect(const struct memory_offer *offer);
