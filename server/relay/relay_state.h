/* The relay's state. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/index.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/log.h"
#include "common/net/address.h"
#include "common/net/listener.h"
#include "common/protocol/relay/relay_wire.h"

struct relay {
    /* The fields from here to `wakeup` are set when the relay starts, and are constant
     * afterwards. */
    uint8_t key[RELAY_DIGEST_BYTES];
    struct address_text address;
    size_t most_links; /* The limit on links, counting those for which only one side has come. */
    size_t most_unverified;
    pthread_t thread;
    bool is_running;
    int wakeup;

    /* Only the relay's thread uses the fields from here to `scratch` while it runs. */
    struct event_base *loop;
    struct event *stop_event;
    struct log log;
    struct listener *listener;
    struct list unverified; /* Connections that have yet to prove a ticket, oldest first. */
    struct list waiting;    /* Connections that wait for the other side. */
    struct index waiting_by_meeting;
    struct list pipes;
    uint8_t scratch[256 * KIB];

    /* The remaining fields are metrics, which the relay's thread writes and any thread reads. */
    atomic_uint_fast64_t open_links;
    atomic_uint_fast64_t joined_links;
    atomic_uint_fast64_t copied_bytes;
    atomic_uint_fast64_t refusals;
};
