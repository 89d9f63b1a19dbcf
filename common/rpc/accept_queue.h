/* Takes a served connection from its accept until it is open. connection.h describes its whole
 * life.
 *
 * A TLS handshake costs as much as a hundred heartbeats, and thousands may come at once. So
 * handshakes wait in a queue, which gets a few milliseconds of each turn of the loop. */
#pragma once

/* The listener's callback. `context` is the server, which takes the socket. */
void accept_queue_on_accepted(void *context, int fd);

/* The callback of the server's `turn` event. It advances queued handshakes for up to TURN_MS. */
void accept_queue_on_turn(int fd, short events, void *context);
