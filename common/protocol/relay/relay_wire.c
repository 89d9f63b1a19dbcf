#include "common/protocol/relay/relay_wire.h"

#include <openssl/hmac.h>

bool relay_digest(const uint8_t key[RELAY_DIGEST_BYTES], const void *bytes, size_t size,
                  uint8_t out[RELAY_DIGEST_BYTES])
{
    return HMAC(EVP_sha256(), key, RELAY_DIGEST_BYTES, bytes, size, out, NULL) != NULL;
}
