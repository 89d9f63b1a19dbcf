/* A client's side of one attempt under secure aggregation: its secrets, and its checks of all that
 * the server says. common/protocol/federation/masking.h explains the rounds. The masker does no
 * I/O. Each of its steps is taken once, in the order below, and makes the next thing to send.
 *
 * Anything that would let the server learn more than the sum gives MUSTER_REASON_UNTRUSTED. */
#pragma once

#include "client/federated/client_signatures.h"
#include "common/federated/shamir.h"

struct masker_secrets {
    uint8_t share_key[SECRET_BYTES];
    uint8_t mask_key[SECRET_BYTES];
    uint8_t seed[SECRET_BYTES];
    /* These arrays are indexed by the other client's place in the roster. */
    struct share seed_shares[LIMIT_MASKED_CLIENTS];
    struct share key_shares[LIMIT_MASKED_CLIENTS];
    uint8_t agreed[LIMIT_MASKED_CLIENTS][SECRET_BYTES];
};

/* To initialise it, zero it and set `signer`, `terms`, `least_clients`, `context` and `update`. */
struct masker {
    /* The masker releases these credentials. If they are NULL, nothing is signed. */
    struct client_signatures signer;
    const struct terms *terms;
    size_t least_clients;
    uint8_t context[SECRET_BYTES]; /* A digest of the attempt, its terms and its model. */
    struct masked update;
    Muster__V1__Note note; /* The next note to post. */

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

/* Draws the secrets, and makes the note of the keys round. */
muster_status masker_make_keys(struct masker *masker, muster_error *error);

/* Checks the keys round's notes, and makes the note with this client's sealed shares. The roster's
 * notes must outlive the masker. */
muster_status masker_share(struct masker *masker, const struct notes *roster, muster_error *error);

/* Opens the shares that the others have sent, and adds the masks to `update`. */
muster_status masker_mask(struct masker *masker, const struct notes *shares, muster_error *error);

/* Checks the list of counted clients, and makes the note that signs it. */
muster_status masker_sign(struct masker *masker, const struct notes *counted, muster_error *error);

/* Checks that enough clients signed the same list, and makes the note that reveals one share of
 * each client. */
muster_status masker_reveal(struct masker *masker, const struct notes *signatures,
                            muster_error *error);

/* Frees the masker's memory, and wipes its secrets. */
void masker_fini(struct masker *masker);
