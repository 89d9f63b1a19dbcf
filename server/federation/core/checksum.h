/* Checksums that find damage in stored files. Every download is checked, so speed matters: this is
 * AES-GMAC under a key of zeros, which is several times as fast as CRC-32 or SHA-256. It is no
 * defence against someone who can write the files. */
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>

enum {
    CHECKSUM_DIGITS = 32
};

struct checksum {
    char text[CHECKSUM_DIGITS + 1]; /* In hexadecimal, or empty if it is not known. */
};

/* A checksum in progress. A zeroed struct is ready for its first bytes. A failure is remembered
 * until checksummer_end. */
struct checksummer {
    EVP_CIPHER_CTX *cipher;
    bool has_failed;
};

void checksummer_add(struct checksummer *checksummer, const void *bytes, size_t size);

/* Returns the checksum, which is empty if memory ran out. It frees the checksummer's memory, and
 * leaves it zeroed. */
struct checksum checksummer_end(struct checksummer *checksummer);

bool checksum_equals(const struct checksum *a, const struct checksum *b);
