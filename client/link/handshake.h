/* Opens a link, on a loop: TLS with pinned keys, then the three messages of peer.proto, then the
 * transport that both ends agreed on. */
#pragma once

#include <muster/comm.h>

#include "client/link/link.h"
#include "common/net/address.h"
#include "common/net/loop.h"
#include "common/net/tls.h"

/* Covers the hello, message headers, the shared segment's layout and the selection of algorithms.
 */
enum {
    PEER_PROTOCOL = 1
};

/* The strings must outlive the handshake. */
struct link_params {
    const char *communicator_key;
    const char *peer_fingerprint;
    int32_t own_rank;
    int32_t peer_rank;
    bool wants_plaintext;
    bool may_share_memory;
    bool is_for_messages;
    int32_t path;
    int64_t connect_ms; /* 0 for the usual. */
};

/* What a dialler proved, and what it claims. */
struct hello_info {
    char fingerprint[FINGERPRINT_DIGITS + 1];
    char communicator_key[LIMIT_NAME_BYTES + 1];
    int32_t from_rank;
    int32_t to_rank;
    bool is_for_messages;
    bool is_reversed;
};

enum handshake_outcome {
    HANDSHAKE_LINKED,
    HANDSHAKE_LATER,   /* The acceptor does not know the communicator yet. */
    HANDSHAKE_DROPPED, /* It ended midway, or stalled (MUSTER_DEADLINE_EXCEEDED). */
    HANDSHAKE_FAILED,
};

struct handshake_callbacks {
    /* For an acceptor. Answer now or later; after LIMIT_PARK_MS the dialler is told to come again.
     */
    void (*got_hello)(void *context, const struct hello_info *hello_info);
    /* Runs once, from the loop, and may free the handshake. It owns the link. */
    void (*done)(void *context, enum handshake_outcome outcome, struct link *link,
                 const muster_error *error);
    void *context;
};

/* NULL if memory ran out. The last two take a connected socket, even then. */
struct handshake *handshake_dial(struct event_base *loop, SSL_CTX *tls,
                                 const struct address *address, const struct link_params *params,
                                 const struct handshake_callbacks *callbacks);
struct handshake *handshake_begin(struct event_base *loop, SSL_CTX *tls, int fd,
                                  const struct link_params *params,
                                  const struct handshake_callbacks *callbacks);
struct handshake *handshake_accept(struct event_base *loop, SSL_CTX *tls, int fd,
                                   const struct handshake_callbacks *callbacks);

/* NULL unless the acceptor is waiting for an answer. */
const struct hello_info *handshake_parked_hello(const struct handshake *handshake);

/* Still refuses, and returns false, if the dialler's key or transport is not that of the terms. */
bool handshake_admit(struct handshake *handshake, const struct link_params *params);
void handshake_refuse(struct handshake *handshake, const char *why);

void handshake_free(struct handshake *handshake);
