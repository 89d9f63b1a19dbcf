/* What the clients and servers of secure aggregation must agree on: the notes of each round, and
 * how an update lies in a masked vector. docs/secure-aggregation.md gives the protocol. */
#pragma once

#include "common/federated/masks.h"
#include "common/federated/terms.h"
#include "muster/v1/federation.pb-c.h"

#define SECURE_ROUND(name) MUSTER__V1__SECURE_ROUND__SECURE_ROUND_##name

enum {
    SEALED_BYTES = 2 * SECRET_BYTES + TAG_BYTES /* A share of the seed, and one of the mask key. */
};

/* Of one round, in the order of their clients' names. */
struct notes {
    size_t count;
    Muster__V1__Note *each[LIMIT_MASKED_CLIENTS];
};

/* `count` if that client has none. */
size_t notes_find(const struct notes *notes, const char *client);

/* Of the keys round's notes. */
bool notes_hash_roster(const struct notes *roster, uint8_t out[SECRET_BYTES]);

/* Refuses fields of the wrong size, and ones that its round does not have. `shares` is for how
 * many clients it must have them. */
muster_status note_check(const Muster__V1__Note *note, Muster__V1__SecureRound round, size_t shares,
                         muster_error *error);

/* The tally's words. Each metric then has three: its weight, and its weighted value in two parts.
 */
enum {
    TALLY_CLIENTS,
    TALLY_SAMPLES,
    TALLY_METRICS,
    MOST_TALLY_WORDS = TALLY_METRICS + 3 * LIMIT_METRICS
};

#define MOST_MASKED_METRIC 1e12

void tally_write_metric(uint64_t *tally, size_t index, double value, int64_t samples);

/* The weighted mean, unless *weight is 0. */
double tally_read_metric(const uint64_t *tally, size_t index, double *weight);

/* A buffer's change is not clipped or coarsened, since a counter's mean must be exact and a
 * variance may have any size. Each element takes three words. */
enum {
    BUFFER_WORDS = 3
};

#define MOST_BUFFER_CHANGE 0x1p64

void buffer_words_write(uint64_t words[BUFFER_WORDS], double change, int64_t samples);

/* From the sums of all clients' words, the sum of their weighted changes. */
double buffer_words_read(const uint64_t words[BUFFER_WORDS]);

/* The sizes for a model, without any memory. */
struct masked masked_measure(const struct terms *terms, const struct layout *model);

/* The tensors in which it travels. The caller ends the layout, even after a failure. */
muster_status masked_describe(const struct masked *masked, struct layout *out, muster_error *error);
