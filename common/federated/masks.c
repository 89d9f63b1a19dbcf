#include "common/federated/masks.h"

#include <openssl/crypto.h>

#include "common/base/macros.h"

static void add_stream(struct masks *masks, const uint8_t material[SECRET_BYTES], size_t low,
                       size_t high, bool is_subtracted)
{
    const uint8_t info[] = {'m', 'a', 's', 'k', (uint8_t)low, (uint8_t)high};
    uint8_t seed[SECRET_BYTES];
    EVP_CIPHER_CTX *stream = NULL;
    if (masks->count < LIMIT_MASKED_CLIENTS &&
        key_derive((struct bytes){masks->roster, SECRET_BYTES},
                   (struct bytes){material, SECRET_BYTES}, (struct bytes){info, sizeof info}, seed,
                   sizeof seed))
        stream = keystream_new(seed);
    OPENSSL_cleanse(seed, sizeof seed);
    masks->has_failed |= stream == NULL;
    if (stream == NULL)
        return;
    masks->streams[masks->count] = stream;
    masks->is_subtracted[masks->count++] = is_subtracted;
}

void masks_add_own(struct masks *masks, size_t place, const uint8_t seed[SECRET_BYTES],
                   bool is_subtracted)
{
    add_stream(masks, seed, place, place, is_subtracted);
}

void masks_add_pair(struct masks *masks, size_t place, const uint8_t secret[SECRET_BYTES],
                    size_t other_place, const uint8_t other_key[SECRET_BYTES])
{
    uint8_t agreed[SECRET_BYTES];
    if (key_agree(secret, other_key, agreed))
        add_stream(masks, agreed, MIN(place, other_place), MAX(place, other_place),
                   place > other_place);
    else
        masks->has_failed = true;
    OPENSSL_cleanse(agreed, sizeof agreed);
}

union pad {
    uint32_t narrow[KEYSTREAM_BLOCK_BYTES / sizeof(uint32_t)];
    uint64_t wide[KEYSTREAM_BLOCK_BYTES / sizeof(uint64_t)];
};

#define COMBINE(name, bits)                                                                        \
    static void name(uint##bits##_t *restrict words, const uint##bits##_t *restrict pad,           \
                     size_t count, bool is_subtracted)                                             \
    {                                                                                              \
        for (size_t i = 0; i < count; i++)                                                         \
            words[i] = is_subtracted ? words[i] - pad[i] : words[i] + pad[i];                      \
    }
COMBINE(combine_narrow, 32)
COMBINE(combine_wide, 64)

/* Applies every stream to `count` words. It works block by block, so that all streams pass over a
 * block while that block is in the L1 cache. */
static void apply_streams(struct masks *masks, uint8_t *words, uint64_t count, size_t word_bytes)
{
    union pad pad;
    for (uint64_t done = 0; done < count * word_bytes && !masks->has_failed; done += sizeof pad) {
        const size_t size = (size_t)MIN(count * word_bytes - done, sizeof pad);
        void *block = words + done;
        for (size_t i = 0; i < masks->count && !masks->has_failed; i++) {
            if (!keystream_read(masks->streams[i], &pad, size))
                masks->has_failed = true;
            else if (word_bytes == sizeof(uint32_t))
                combine_narrow(block, pad.narrow, size / word_bytes, masks->is_subtracted[i]);
            else
                combine_wide(block, pad.wide, size / word_bytes, masks->is_subtracted[i]);
        }
    }
    OPENSSL_cleanse(&pad, sizeof pad);
}

bool masks_apply(struct masks *masks, const struct masked *to)
{
    apply_streams(masks, (uint8_t *)to->tally, to->tally_count, sizeof *to->tally);
    apply_streams(masks, to->change, to->change_count, to->word_bytes);
    apply_streams(masks, (uint8_t *)to->buffers, to->buffer_words, sizeof *to->buffers);
    while (masks->count > 0)
        EVP_CIPHER_CTX_free(masks->streams[--masks->count]);
    return !masks->has_failed;
}

bool masks_hash_seed(const uint8_t seed[SECRET_BYTES], uint8_t out[SECRET_BYTES])
{
    struct transcript transcript = {0};
    transcript_add_text(&transcript, "muster seed 1");
    transcript_add(&transcript, seed, SECRET_BYTES);
    return transcript_end(&transcript, out);
}
