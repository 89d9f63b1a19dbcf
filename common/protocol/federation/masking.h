/* Secure aggregation, by the double masking of Bonawitz et al. (2017), lets the servers learn the
 * sum of the clients' updates and no single one. This file has what both sides must agree on: the
 * notes of each round, and how an update is laid out as a masked vector.
 *
 * In each round a client posts a note, and then reads the notes that all have posted. A round takes
 * only the clients that answered the one before.
 *
 * 1. Keys. Each client posts two fresh public keys and the hash of a fresh seed, signed. One key is
 *    for sealing shares, and the other for masks. These notes are the roster.
 * 2. Shares. Each client splits its seed and its private mask key into Shamir shares, and seals one
 *    pair of them for each other client.
 * 3. Update. Each client uploads its update plus a mask from its seed, and plus or minus a mask
 *    that it has agreed with each other client. The pairwise masks cancel in the sum, except those
 *    shared with clients that have dropped out.
 * 4. Signatures. Each client signs the list of those whose updates are counted, so that the server
 *    cannot tell different clients different things about who dropped out.
 * 5. Reconstruct. A client that has seen `threshold` signatures of its list reveals one share for
 *    each client: of the seed if that client is counted, and otherwise of the mask key. It never
 *    reveals both, since together they would unmask that client's update.
 *
 * The servers then rebuild those secrets, and remove the masks that are left. The client's side is
 * in client/federated/masker.c, and the servers' in server/federation/core/unmask.c.
 * docs/formats.md gives the exact bytes. */
#pragma once

#include "common/federated/masks.h"
#include "common/federated/terms.h"
#include "muster/v1/federation.pb-c.h"

#define SECURE_ROUND(name) MUSTER__V1__SECURE_ROUND__SECURE_ROUND_##name

enum {
    SEALED_BYTES = 2 * SECRET_BYTES + TAG_BYTES /* A share of the seed, and one of the mask key. */
};

/* The notes of one round, sorted by their clients' names. */
struct notes {
    size_t count;
    Muster__V1__Note *each[LIMIT_MASKED_CLIENTS];
};

/* Returns the index of the client's note, or `notes->count` if it has none. */
size_t notes_find(const struct notes *notes, const char *client);

/* Makes the digest of the keys round's notes. Returns false if OpenSSL fails. */
bool notes_hash_roster(const struct notes *roster, uint8_t out[SECRET_BYTES]);

/* Refuses fields of the wrong size, and fields that the round does not have. `shares` is the number
 * of clients for which the note must have shares. */
muster_status note_check(const Muster__V1__Note *note, Muster__V1__SecureRound round, size_t shares,
                         muster_error *error);

/* The tally is the start of a masked update, and carries its counts. Each metric takes three words:
 * its weight, and its weighted value in two parts. */
enum {
    TALLY_CLIENTS,
    TALLY_SAMPLES,
    TALLY_METRICS,
    MOST_TALLY_WORDS = TALLY_METRICS + 3 * LIMIT_METRICS
};

#define MOST_MASKED_METRIC 1e12

/* Writes the three words of metric `index`, weighted by `samples`. */
void tally_write_metric(uint64_t *tally, size_t index, double value, int64_t samples);

/* Returns a metric's weighted mean, which is meaningless if *weight is 0. */
double tally_read_metric(const uint64_t *tally, size_t index, double *weight);

/* A buffer's change is not clipped or coarsened, since a counter's mean must be exact and a
 * variance may have any size. Each element takes three words. */
enum {
    BUFFER_WORDS = 3
};

#define MOST_BUFFER_CHANGE 0x1p64

/* Encodes one element's change, weighted by `samples`. */
void buffer_words_write(uint64_t words[BUFFER_WORDS], double change, int64_t samples);

/* Given the sums of all clients' words, returns the sum of their weighted changes. */
double buffer_words_read(const uint64_t words[BUFFER_WORDS]);

/* Returns the sizes of a model's masked vector. Its pointers are NULL. */
struct masked masked_measure(const struct terms *terms, const struct layout *model);

/* Makes the layout of the tensors in which a masked vector travels. Call layout_fini even after a
 * failure. */
muster_status masked_describe(const struct masked *masked, struct layout *out, muster_error *error);
