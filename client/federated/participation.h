/* What a client holds from its admission until its update is through: the terms that it was given,
 * and under them the published model and then the one update that it will ever send. */
#pragma once

#include "client/failover/failover_client.h"
#include "client/federated/change.h"
#include "client/federated/masker.h"
#include "client/federated/privacy_record.h"

/* The client's own, whatever the server says. */
struct client_requirements {
    bool needs_masking;
    int64_t least_clients;
    int64_t least_threshold;
    STACK_OF(X509) * peers;
};

enum participation_state {
    PARTICIPATION_NONE, /* Nothing may be sent. */
    PARTICIPATION_PLAIN,
    PARTICIPATION_TRAINING, /* It waits for an update. */
    PARTICIPATION_PREPARED,
    PARTICIPATION_DELIVERED
};

/* Zero it, and set the first four. */
struct participation {
    struct failover_client *failover;
    char *name;
    struct client_requirements requirements;
    struct privacy_record record;

    bool has_seen_terms; /* It has met terms, so it sends nothing to an attempt that it does not
                            know. */
    enum participation_state state;
    uint64_t attempt;
    struct terms terms;
    struct model_buffer *base; /* Narrow tensors are F32 here. */
    uint64_t noise_id;
    bool is_spent; /* The record has counted this update. */
    muster_clipping clipping;

    uint64_t tally[MOST_TALLY_WORDS];
    struct masker *masker;
    struct arena roster; /* The masker's. */
    size_t step;
};

/* Replaces the last one. Terms that fall short give MUSTER_REASON_UNTRUSTED. */
muster_status participation_begin(struct participation *participation,
                                  const struct model_buffer *admission, muster_error *error);

/* Whether an update for that attempt goes as it is. */
bool participation_is_plain(const struct participation *participation, uint64_t attempt);

/* Checks the update, whose tensors have that layout, and makes what will be sent. Once that has
 * succeeded, later updates are not looked at. */
muster_status participation_prepare_update(struct participation *participation, uint64_t attempt,
                                           const muster_update *update, const struct layout *layout,
                                           muster_error *error);

/* An upload's `before_sending`, which counts the privacy that it spends. */
muster_status participation_spend_privacy(void *context, muster_error *error);

/* Takes a masked update through the rounds. After MUSTER_UNAVAILABLE or MUSTER_CANCELLED, another
 * call goes on from the same step. */
muster_status participation_run_secure_rounds(struct participation *participation,
                                              muster_error *error);

/* Wipes and frees what belongs to the attempt. */
void participation_end(struct participation *participation, enum participation_state state);
