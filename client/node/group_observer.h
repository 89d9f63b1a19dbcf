/* How a node passes news to the groups of which it is a member, without knowing what a group is.
 *
 * Each mesh registers an observer in node->loop.observers. A node that is a member of one group for
 * several devices has several observers with the same communicator id. Every callback runs on the
 * control thread, and none may add or remove an observer. */
#pragma once

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/protocol/scheduler/methods.h"

/* Calls that are being collected for a heartbeat. Those past the limit are left out. */
struct heartbeat_calls {
    Muster__V1__Call items[LIMIT_NODE_CALLS];
    Muster__V1__Call *pointers[LIMIT_NODE_CALLS];
    size_t count;
};

struct group_observer {
    struct list_entry in_node;
    uint64_t communicator_id;
    const struct group_observer_ops *ops;
};

struct group_observer_ops {
    /* The node has just failed. */
    void (*on_node_failure)(struct group_observer *observer);
    /* The scheduler says that this group has failed, or with `is_departure` that error->rank has
     * left it. */
    void (*on_verdict)(struct group_observer *observer, const muster_error *error,
                       bool is_departure);
    /* The scheduler wants this world to be formed again, at another size. */
    void (*on_resize_due)(struct group_observer *observer);
    /* The scheduler asks about an earlier call in this group. Returns true if the next heartbeat
     * will have an answer. */
    bool (*on_question)(struct group_observer *observer, const Muster__V1__Call *question);
    /* A member of this group has sent a signal about opening a link. */
    void (*on_signal)(struct group_observer *observer, const Muster__V1__PeerSignal *signal);
    /* A heartbeat is due, whether or not it can be sent. */
    void (*on_tick)(struct group_observer *observer);
    /* A heartbeat is being built. The group adds the calls that it waits in, and its answer to a
     * question. */
    void (*on_heartbeat)(struct group_observer *observer, struct heartbeat_calls *waiting,
                         struct heartbeat_calls *recalled);
    /* The node is finishing, so the member should tell the scheduler that it leaves. */
    void (*on_finish)(struct group_observer *observer);
    /* The node is finishing or being freed, so later calls in the group must fail with `why`. */
    void (*on_shut_down)(struct group_observer *observer, const char *why);
};
