/* The masks that hide an update. They are integers that wrap around, so they cancel exactly.
 *
 * A client adds the random stream of its own seed, and one stream that it shares with each other
 * client. Of each pair, the client with the lower place adds the shared stream, and the other
 * subtracts it. A client's place is its index in the roster, the sorted list of the clients that
 * posted keys. */
#pragma once

#include "common/base/limits.h"
#include "common/federated/primitives.h"

/* An update as a vector of integers. Every mask stream runs over the three parts in this order: the
 * tally of counts and metrics, the change to the weights, and the change to the buffers. */
struct masked {
    uint64_t *tally;
    size_t tally_count;
    void *change;
    uint64_t change_count;
    size_t word_bytes; /* The size of each word of the change: 4 or 8. */
    uint64_t *buffers;
    uint64_t buffer_words;
};

/* A set of mask streams. Zero it and set `roster` to the roster's digest, to which all streams are
 * bound. A failure is remembered, and masks_apply reports it. */
struct masks {
    const uint8_t *roster;
    bool has_failed;
    size_t count;
    EVP_CIPHER_CTX *streams[LIMIT_MASKED_CLIENTS];
    bool is_subtracted[LIMIT_MASKED_CLIENTS];
};

/* Adds the stream of a client's own seed. */
void masks_add_own(struct masks *masks, size_t place, const uint8_t seed[SECRET_BYTES],
                   bool is_subtracted);

/* Adds the stream that two clients share, with the sign that the owner of `secret` would give
 * it. */
void masks_add_pair(struct masks *masks, size_t place, const uint8_t secret[SECRET_BYTES],
                    size_t other_place, const uint8_t other_key[SECRET_BYTES]);

/* Adds the streams to the vector, and then wipes them, after which others may be added. Returns
 * false after any failure. */
bool masks_apply(struct masks *masks, const struct masked *to);

/* Makes the hash that a client publishes of its seed, by which a wrongly rebuilt seed is
 * detected. */
bool masks_hash_seed(const uint8_t seed[SECRET_BYTES], uint8_t out[SECRET_BYTES]);
