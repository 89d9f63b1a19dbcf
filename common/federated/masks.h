/* The masks that hide an update. They are whole numbers that wrap, so they cancel exactly.
 *
 * A client adds the stream of its own seed, and one for each other client, which the lower of the
 * two adds and the higher subtracts. A client is known by its place in the roster. */
#pragma once

#include "common/base/limits.h"
#include "common/federated/primitives.h"

/* Every stream covers the tally, then the change, and then the buffers. */
struct masked {
    uint64_t *tally;
    size_t tally_count;
    void *change;
    uint64_t change_count;
    size_t word_bytes; /* Of the change: 4 or 8. */
    uint64_t *buffers;
    uint64_t buffer_words;
};

/* Zero it and set the roster's digest, to which all streams are bound. A failure sticks. */
struct masks {
    const uint8_t *roster;
    bool has_failed;
    size_t count;
    EVP_CIPHER_CTX *streams[LIMIT_MASKED_CLIENTS];
    bool is_subtracted[LIMIT_MASKED_CLIENTS];
};

void masks_add_own(struct masks *masks, size_t place, const uint8_t seed[SECRET_BYTES],
                   bool is_subtracted);

/* As the client that has `secret` would. */
void masks_add_pair(struct masks *masks, size_t place, const uint8_t secret[SECRET_BYTES],
                    size_t other_place, const uint8_t other_key[SECRET_BYTES]);

/* Also wipes the streams, after which others may be added. */
bool masks_apply(struct masks *masks, const struct masked *to);

/* What a client publishes of its seed, so that a wrong one is known. */
bool masks_hash_seed(const uint8_t seed[SECRET_BYTES], uint8_t out[SECRET_BYTES]);
