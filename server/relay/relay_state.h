/* What the relay's files share. */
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
    /* Fixed. */
    uint8_t key[RELAY_DIGEST_BYTES];
    struct address_text address;
    size_t most_links; /* Those that are joined, and those of which one side waits. */
    size_t most_unverified;
    pthread_t thread;
    bool is_running;
    int wakeup;

    /* The relay's thread's. */
    struct event_base *loop;
    struct event *stop_event;
    struct log log;
    struct listener *listener;
    struct list unverified; /* Oldest first. */
    struct list waiting;
    struct index waiting_by_meeting;
    struct list pipes;
    uint8_t scratch[256 * KIB];

    atomic_uint_fast64_t open_links;
    atomic_uint_fast64_t joined_links;
    atomic_uint_fast64_t copied_bytes;
    atomic_uint_fast64_t refusals;
};
