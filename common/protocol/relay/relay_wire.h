/* The greeting with which a node asks the relay to join it to a peer.
 *
 * When two members cannot dial each other, the scheduler gives each a RelayTicket for the link. A
 * ticket has a pass, which the node sends as it is, and a secret, which is the HMAC of the pass
 * under the relay's key. So the relay can check a ticket without having stored it. Each member then
 * connects to the relay:
 *
 * 1. The relay sends RELAY_GREETING and a random challenge.
 *
 * 2. The node sends the size of its pass in one byte, the pass, and the proof, which is the HMAC of
 * the challenge under the secret. The secret itself never crosses this connection, so an
 * eavesdropper cannot use the ticket.
 *
 * 3. The relay sends one byte, a relay_answer: a refusal, or RELAY_JOINED once the other member has
 * come too. The node sends nothing while it waits.
 *
 * After RELAY_JOINED the relay only copies bytes, and the two nodes open their link as on any other
 * connection. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RELAY_GREETING "MUSTER RELAY 1\r\n"

enum {
    RELAY_PORT = 7472,
    RELAY_GREETING_BYTES = sizeof RELAY_GREETING - 1,
    RELAY_CHALLENGE_BYTES = 16,
    RELAY_DIGEST_BYTES = 32, /* The size of a secret, and of a proof. */
};

enum relay_answer {
    RELAY_JOINED = 'J',
    RELAY_BAD_TICKET = 'T',
    RELAY_FULL = 'F',
    RELAY_ALONE = 'A', /* The other member did not come. */
};

/* Computes HMAC-SHA256. Returns false if memory ran out. */
bool relay_digest(const uint8_t key[RELAY_DIGEST_BYTES], const void *bytes, size_t size,
                  uint8_t out[RELAY_DIGEST_BYTES]);
