/* The handshake that turns a connection into a link. It runs on an event loop, and never blocks.
 *
 * The two ends first set up TLS, and each checks the other's key against the fingerprint that the
 * scheduler gave it. Three messages from peer.proto follow. The dialler sends a PeerHello, with the
 * communicator's key, the two ranks and the lane, and perhaps an offer of shared memory. The
 * acceptor answers with a PeerWelcome, which accepts, refuses, or says to come again later. If it
 * can take up the offer, it has sent a segment by then; see memory_offer.h. The dialler ends with a
 * PeerReady, which says whether it has mapped that segment.
 *
 * The link is then shared memory if both ends have it, plain TCP if both asked for that, and
 * otherwise the TLS connection. A link on TCP or TLS is striped if both ends allow it more than one
 * connection. Each further connection has a handshake of its own, which gives a plain socket link.
 */
#pragma once

#include <muster/comm.h>

#include "client/link/link.h"
#include "common/net/address.h"
#include "common/net/loop.h"
#include "common/net/tls.h"

/* The version of the peer protocol. It covers the hello, message headers, the shared segment's
 * layout and the selection of algorithms. */
enum {
    PEER_PROTOCOL = 1
};

/* What one end expects of a link. The strings must outlive the handshake. */
struct link_params {
    const char *communicator_key;
    const char *peer_fingerprint;
    int32_t own_rank;
    int32_t peer_rank;
    bool wants_plaintext;
    bool may_share_memory;
    bool is_for_messages;
    int32_t path;
    uint32_t stripe_limit; /* The most connections that this end would give the link. */
    uint32_t stripe;       /* 0 for a new link, or the number of a further connection. */
    int64_t connect_ms;    /* The timeout for connecting, or 0 for the default. */
};

/* The fingerprint that a dialler has proved in TLS, and what its hello claims. */
struct hello_info {
    char fingerprint[FINGERPRINT_DIGITS + 1];
    char communicator_key[LIMIT_NAME_BYTES + 1];
    int32_t from_rank;
    int32_t to_rank;
    bool is_for_messages;
    bool is_reversed;
    uint32_t stripe;
};

enum handshake_outcome {
    HANDSHAKE_LINKED,
    HANDSHAKE_LATER, /* The acceptor does not know the communicator yet. */
    /* The connection ended midway, or stalled, which gives MUSTER_DEADLINE_EXCEEDED. */
    HANDSHAKE_DROPPED,
    HANDSHAKE_FAILED,
};

struct handshake_callbacks {
    /* Called on an acceptor when the hello has arrived. Answer now or later, with handshake_admit
     * or handshake_refuse. Without an answer in LIMIT_PARK_MS, the dialler is told to come
     * again. */
    void (*got_hello)(void *context, const struct hello_info *hello_info);
    /* Called once, from the loop, and may free the handshake. It takes ownership of the link, which
     * is NULL unless the outcome is HANDSHAKE_LINKED. */
    void (*done)(void *context, enum handshake_outcome outcome, struct link *link,
                 const muster_error *error);
    void *context;
};

/* Connects to an address, and plays the dialler. Returns NULL if memory ran out. */
struct handshake *handshake_dial(struct event_base *loop, SSL_CTX *tls,
                                 const struct address *address, const struct link_params *params,
                                 const struct handshake_callbacks *callbacks);

/* Plays the dialler on a connected socket, which it takes even when it fails. Returns NULL if
 * memory ran out. */
struct handshake *handshake_begin(struct event_base *loop, SSL_CTX *tls, int fd,
                                  const struct link_params *params,
                                  const struct handshake_callbacks *callbacks);

/* Plays the acceptor on a connected socket, which it takes even when it fails. Returns NULL if
 * memory ran out. */
struct handshake *handshake_accept(struct event_base *loop, SSL_CTX *tls, int fd,
                                   const struct handshake_callbacks *callbacks);

/* Gives the hello that the acceptor has yet to answer, or NULL. */
const struct hello_info *handshake_parked_hello(const struct handshake *handshake);

/* Accepts the hello. If the dialler's key or transport is not that of `params`, this refuses it
 * instead and returns false. */
bool handshake_admit(struct handshake *handshake, const struct link_params *params);

/* Refuses the hello, and sends the dialler the reason. */
void handshake_refuse(struct handshake *handshake, const char *why);

/* Cancels the handshake if it is not done, without a callback. Accepts NULL. */
void handshake_free(struct handshake *handshake);
