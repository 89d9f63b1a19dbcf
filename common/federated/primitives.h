/* The cryptography of secure aggregation, all of it from OpenSSL. A function that returns bool
 * returns false if it fails. */
#pragma once

#include <openssl/evp.h>

#include "common/base/buffer.h"

enum {
    SECRET_BYTES = 32, /* This is also the size of a public key and of a digest. */
    NONCE_BYTES = 12,
    TAG_BYTES = 16
};

struct bytes {
    const void *data;
    size_t size;
};

/* X25519, RFC 7748. Any random bytes are a private key. A key of low order is refused. */
bool key_make_public(const uint8_t secret[SECRET_BYTES], uint8_t out[SECRET_BYTES]);
bool key_agree(const uint8_t secret[SECRET_BYTES], const uint8_t other[SECRET_BYTES],
               uint8_t out[SECRET_BYTES]);

/* HKDF with SHA-256, RFC 5869. */
bool key_derive(struct bytes salt, struct bytes material, struct bytes info, uint8_t *out,
                size_t size);

/* ChaCha20-Poly1305, RFC 8439. Sealed data is TAG_BYTES longer than its text. */
struct seal {
    uint8_t key[SECRET_BYTES];
    uint8_t nonce[NONCE_BYTES];
};
bool seal_close(const struct seal *seal, struct bytes context, struct bytes text, uint8_t *sealed);
bool seal_open(const struct seal *seal, struct bytes context, struct bytes sealed, uint8_t *text);

/* AES-128 in counter mode, RFC 3686. The seed is the key and then the first counter block. Returns
 * NULL on failure. EVP_CIPHER_CTX_free wipes the stream. */
EVP_CIPHER_CTX *keystream_new(const uint8_t seed[SECRET_BYTES]);

enum {
    KEYSTREAM_BLOCK_BYTES = 8192 /* The most that one keystream_read may ask for. */
};
bool keystream_read(EVP_CIPHER_CTX *stream, void *out, size_t size);

/* The SHA-256 of a list of fields, each preceded by its size, so that no two lists give the same
 * input. A zeroed transcript is empty. A failure is remembered, and transcript_end reports it. */
struct transcript {
    EVP_MD_CTX *digest;
    bool has_failed;
};
void transcript_add(struct transcript *transcript, const void *field, size_t size);
void transcript_add_text(struct transcript *transcript, const char *text);
void transcript_add_number(struct transcript *transcript, uint64_t number);
bool transcript_end(struct transcript *transcript, uint8_t out[SECRET_BYTES]);
