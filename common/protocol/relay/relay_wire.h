/* How a node enters the relay. After these three steps the relay only copies bytes, and the two
 * nodes open their link as on any other connection.
 *
 *   relay: RELAY_GREETING, and a random challenge
 *   node:  the size of its ticket's pass in one byte, the pass, and the proof
 *   relay: one byte, the answer
 *
 * The ticket's secret never crosses this connection, so one who listens cannot use the ticket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RELAY_GREETING "MUSTER RELAY 1\r\n"

enum {
    RELAY_PORT = 7472,
    RELAY_GREETING_BYTES = sizeof RELAY_GREETING - 1,
    RELAY_CHALLENGE_BYTES = 16,
    RELAY_DIGEST_BYTES = 32, /* Of a secret, and of a proof. */
};

enum relay_answer {
    RELAY_JOINED = 'J',
    RELAY_BAD_TICKET = 'T',
    RELAY_FULL = 'F',
    RELAY_ALONE = 'A', /* The other member did not come. */
};

/* HMAC-SHA256. A proof is that of the challenge under the secret. False if memory ran out. */
bool relay_digest(const uint8_t key[RELAY_DIGEST_BYTES], const void *bytes, size_t size,
                  uint8_t out[RELAY_DIGEST_BYTES]);
