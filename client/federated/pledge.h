/* What a client holds from its admission until its update is through: the terms that it was given,
 * and under them the published model and then the one update that it will ever send. */
#pragma once

#include "client/failover/courier.h"
#include "client/federated/change.h"
#include "client/federated/masker.h"
#include "client/federated/privacy_record.h"

/* The client's own, whatever the server says. */
struct demands {
    bool needs_masking;
    int64_t least_clients;
    int64_t least_threshold;
    STACK_OF(X509) * peers;
};

enum pledge_state {
    PLEDGE_VOID, /* Nothing may be sent. */
    PLEDGE_PLAIN,
    PLEDGE_OPEN, /* It waits for an update. */
    PLEDGE_BOUND,
    PLEDGE_KEPT
};

/* Zero it, and set the first four. */
struct pledge {
    struct courier *courier;
    char *name;
    struct demands demands;
    struct privacy_record record;

    bool is_wary; /* It has met terms, so it sends nothing to an attempt that it does not know. */
    enum pledge_state state;
    uint64_t attempt;
    struct terms terms;
    struct parcel *base; /* Narrow tensors are F32 here. */
    uint64_t noise_id;
    bool is_spent; /* The record has counted this update. */
    muster_clipping clipping;

    uint64_t tally[MOST_TALLY_WORDS];
    struct masker *masker;
    struct arena roster; /* The masker's. */
    size_t step;
};

/* Replaces the last one. Terms that fall short give MUSTER_REASON_UNTRUSTED. */
muster_status pledge_take(struct pledge *pledge, const struct parcel *admission,
                          muster_error *error);

/* Whether an update for that attempt goes as it is. */
bool pledge_is_plain(const struct pledge *pledge, uint64_t attempt);

/* Checks the update, whose tensors have that layout, and makes what will be sent. Once that has
 * succeeded, later updates are not looked at. */
muster_status pledge_bind(struct pledge *pledge, uint64_t attempt, const muster_update *update,
                          const struct layout *layout, muster_error *error);

/* An upload's `before_sending`, which counts the privacy that it spends. */
muster_status pledge_spend(void *context, muster_error *error);

/* Takes a masked update through the rounds. After MUSTER_UNAVAILABLE or MUSTER_CANCELLED, another
 * call goes on from the same step. */
muster_status pledge_confer(struct pledge *pledge, muster_error *error);

/* Wipes and frees what belongs to the attempt. */
void pledge_end(struct pledge *pledge, enum pledge_state state);
