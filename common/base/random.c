#include "common/base/random.h"

#include <assert.h>
#include <openssl/rand.h>

#include "common/base/text.h"

bool random_fill(void *bytes, size_t size)
{
    return RAND_bytes(bytes, (int)size) == 1;
}

bool random_hex(char *to, size_t digits)
{
    assert(digits <= TOKEN_DIGITS);
    uint8_t bytes[TOKEN_DIGITS / 2];
    if (!random_fill(bytes, digits / 2))
        return false;
    text_hex(to, bytes, digits / 2);
    return true;
}
