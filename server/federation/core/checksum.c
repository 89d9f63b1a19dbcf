#include "server/federation/core/checksum.h"

#include <limits.h>
#include <string.h>

#include "common/base/text.h"

void checksummer_add(struct checksummer *checksummer, const void *bytes, size_t size)
{
    static const uint8_t zeros[16];
    if (checksummer->cipher == NULL) {
        checksummer->cipher = EVP_CIPHER_CTX_new();
        checksummer->has_failed |=
            checksummer->cipher == NULL ||
            EVP_EncryptInit_ex(checksummer->cipher, EVP_aes_128_gcm(), NULL, zeros, zeros) != 1;
    }
    int written;
    checksummer->has_failed =
        checksummer->has_failed || size > INT_MAX ||
        EVP_EncryptUpdate(checksummer->cipher, NULL, &written, bytes, (int)size) != 1;
}

struct checksum checksummer_end(struct checksummer *checksummer)
{
    struct checksum checksum = {""};
    uint8_t tag[CHECKSUM_DIGITS / 2];
    int written;
    if (checksummer->cipher != NULL && !checksummer->has_failed &&
        EVP_EncryptFinal_ex(checksummer->cipher, tag, &written) == 1 &&
        EVP_CIPHER_CTX_ctrl(checksummer->cipher, EVP_CTRL_AEAD_GET_TAG, sizeof tag, tag) == 1)
        text_hex(checksum.text, tag, sizeof tag);
    EVP_CIPHER_CTX_free(checksummer->cipher);
    *checksummer = (struct checksummer){0};
    return checksum;
}

bool checksum_equals(const struct checksum *a, const struct checksum *b)
{
    return strcmp(a->text, b->text) == 0;
}
