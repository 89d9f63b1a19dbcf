/* Signing with a client's certificate, and checking the certificates and signatures of other
 * clients, for secure aggregation. */
#pragma once

#include "common/protocol/federation/masking.h"
#include "common/trust/credentials.h"

struct client_signatures {
    struct credentials *credentials;
    /* The only certificates to trust, or NULL for any client of the authority. */
    STACK_OF(X509) * peers;
};

/* Reads the clients' certificates from a PEM file, and leaves out authorities. The caller frees
 * *out. */
muster_status client_signatures_read_peers(const char *path, STACK_OF(X509) * *out,
                                           muster_error *error);

/* Appends the client's own certificate, and then the issuers that came with it, in DER. */
muster_status client_signatures_write_chain(const struct client_signatures *signer,
                                            struct buffer *to, muster_error *error);

/* Replaces the contents of `to` with a signature of the digest. */
muster_status client_signatures_sign(const struct client_signatures *signer,
                                     const uint8_t digest[SECRET_BYTES], struct buffer *to,
                                     muster_error *error);

/* Checks the certificate in a note. *out gets its public key, which the caller frees. */
muster_status client_signatures_check_peer(const struct client_signatures *signer,
                                           const Muster__V1__Note *note, EVP_PKEY **out,
                                           muster_error *error);

bool client_signatures_verify(EVP_PKEY *key, const uint8_t digest[SECRET_BYTES],
                              ProtobufCBinaryData signature);
