/* Signing with a client's certificate, and judging the certificates of other clients. */
#pragma once

#include "common/protocol/federation/masking.h"
#include "common/trust/credentials.h"

struct client_signatures {
    struct credentials *credentials;
    STACK_OF(X509) * peers; /* The only ones that count; or NULL for any client of the authority. */
};

muster_status client_signatures_read_peers(const char *path, STACK_OF(X509) * *out,
                                           muster_error *error);

/* Appends its own certificate, and then the issuers that came with it. */
muster_status client_signatures_write_chain(const struct client_signatures *signer,
                                            struct buffer *to, muster_error *error);

/* Replaces what `to` holds. */
muster_status client_signatures_sign(const struct client_signatures *signer,
                                     const uint8_t digest[SECRET_BYTES], struct buffer *to,
                                     muster_error *error);

/* Gives the key of a note's certificate, which the caller frees, or says why it does not count. */
muster_status client_signatures_check_peer(const struct client_signatures *signer,
                                           const Muster__V1__Note *note, EVP_PKEY **out,
                                           muster_error *error);

bool client_signatures_verify(EVP_PKEY *key, const uint8_t digest[SECRET_BYTES],
                              ProtobufCBinaryData signature);
