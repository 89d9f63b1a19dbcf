/* Tickets for the relay. The scheduler's thread writes them and the relay's thread checks them. The
 * two share nothing but a key that lasts as long as the process.
 *
 * A meeting is the id of one link, and the relay joins the two connections that name the same
 * meeting from opposite sides. A ticket has two parts. Its pass names a meeting, a side and an
 * expiry time, and its secret is the keyed hash of that pass. A member sends the pass and proves
 * that it knows the secret. The relay computes the secret again, so it need not remember the
 * tickets. */
#pragma once

#include "common/protocol/relay/relay_wire.h"

enum {
    MEETING_BYTES = 16
};

struct pass {
    uint8_t meeting[MEETING_BYTES];
    uint8_t side;      /* 0 or 1. */
    uint8_t is_stripe; /* The connection is an extra one, which its link can do without. */
    uint8_t end_ms[8];
};

struct ticket {
    struct pass pass;
    uint8_t secret[RELAY_DIGEST_BYTES];
};

/* What identifies one connection of a link of one generation. */
struct meeting_terms {
    const char *communicator_key;
    int32_t from_rank;
    int32_t to_rank;
    bool is_for_messages;
    uint32_t stripe;
};

/* Writes a ticket for each side. All tickets for the same terms lead to the same meeting. Returns
 * false if memory ran out. */
bool ticket_write_pair(const uint8_t key[RELAY_DIGEST_BYTES], const struct meeting_terms *terms,
                       int64_t end_ms, struct ticket out[2]);

/* Returns whether the proof answers the challenge with the pass's secret, before the pass expires.
 */
bool ticket_is_proved(const uint8_t key[RELAY_DIGEST_BYTES], const struct pass *pass,
                      const uint8_t challenge[RELAY_CHALLENGE_BYTES],
                      const uint8_t proof[RELAY_DIGEST_BYTES], int64_t now_ms);
