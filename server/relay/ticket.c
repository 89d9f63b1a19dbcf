#include "server/relay/ticket.h"

#include <openssl/crypto.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"

bool ticket_write_pair(const uint8_t key[RELAY_DIGEST_BYTES], const struct meeting_terms *terms,
                       int64_t end_ms, struct ticket out[2])
{
    /* The hashed text is longer than a pass, so a meeting's name can never equal the start of a
     * secret, which is the hash of a pass. */
    char words[2 * LIMIT_NAME_BYTES] = "";
    text_append(words, sizeof words, "%s %d %d %d %u", terms->communicator_key, terms->from_rank,
                terms->to_rank, terms->is_for_messages, terms->stripe);
    uint8_t meeting[RELAY_DIGEST_BYTES];
    bool has_worked = relay_digest(key, words, sizeof words, meeting);
    for (uint8_t side = 0; has_worked && side < 2; side++) {
        struct pass *pass = &out[side].pass;
        memcpy(pass->meeting, meeting, sizeof pass->meeting);
        pass->side = side;
        pass->is_stripe = terms->stripe != 0;
        memcpy(pass->end_ms, &end_ms, sizeof pass->end_ms);
        has_worked = relay_digest(key, pass, sizeof *pass, out[side].secret);
    }
    return has_worked;
}

bool ticket_is_proved(const uint8_t key[RELAY_DIGEST_BYTES], const struct pass *pass,
                      const uint8_t challenge[RELAY_CHALLENGE_BYTES],
                      const uint8_t proof[RELAY_DIGEST_BYTES], int64_t now_ms)
{
    uint8_t secret[RELAY_DIGEST_BYTES];
    uint8_t expected[RELAY_DIGEST_BYTES];
    int64_t end_ms;
    memcpy(&end_ms, pass->end_ms, sizeof end_ms);
    return relay_digest(key, pass, sizeof *pass, secret) &&
           relay_digest(secret, challenge, RELAY_CHALLENGE_BYTES, expected) &&
           CRYPTO_memcmp(expected, proof, sizeof expected) == 0 && now_ms < end_ms;
}
