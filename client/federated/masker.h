/* A client's secrets in one attempt under secure aggregation, and its judgement of all that the
 * server says. It does no I/O. Each of its steps is taken once, in order, and makes the next note.
 *
 * What would let the server learn more than the sum gives MUSTER_REASON_UNTRUSTED. */
#pragma once

#include "client/federated/client_signatures.h"
#include "common/federated/shamir.h"

struct masker_secrets {
    uint8_t share_key[SECRET_BYTES];
    uint8_t mask_key[SECRET_BYTES];
    uint8_t seed[SECRET_BYTES];
    /* By their owners' places in the roster. */
    struct share seed_shares[LIMIT_MASKED_CLIENTS];
    struct share key_shares[LIMIT_MASKED_CLIENTS];
    uint8_t agreed[LIMIT_MASKED_CLIENTS][SECRET_BYTES];
};

/* Zero it, and set the first five. */
struct masker {
    struct client_signatures signer; /* Without credentials, nothing is signed. They are held. */
    const struct terms *terms;
    size_t least_clients;
    uint8_t context[SECRET_BYTES]; /* A digest of the attempt, its terms and its model. */
    struct masked update;
    Muster__V1__Note note; /* The next to post. */

    struct masker_secrets secrets;
    uint8_t published[3][SECRET_BYTES];
    struct buffer certificates;
    struct buffer signature;
    uint8_t shares[LIMIT_MASKED_CLIENTS * SEALED_BYTES];

    struct notes roster;
    size_t place;
    EVP_PKEY *keys[LIMIT_MASKED_CLIENTS];
    uint8_t roster_digest[SECRET_BYTES];
    bool has_shared[LIMIT_MASKED_CLIENTS];
    bool is_counted[LIMIT_MASKED_CLIENTS];
    uint8_t list_digest[SECRET_BYTES];
};

muster_status masker_make_keys(struct masker *masker, muster_error *error);

/* These take the notes of the round before. The roster's must outlive the masker. */
muster_status masker_share(struct masker *masker, const struct notes *roster, muster_error *error);
muster_status masker_mask(struct masker *masker, const struct notes *shares, muster_error *error);
muster_status masker_sign(struct masker *masker, const struct notes *counted, muster_error *error);
muster_status masker_reveal(struct masker *masker, const struct notes *signatures,
                            muster_error *error);

/* Wipes it. */
void masker_fini(struct masker *masker);
