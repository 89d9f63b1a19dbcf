/* A client's part in one attempt, from its admission until its update has been delivered. It holds
 * the terms that the client was given and, if those protect updates, the published model and then
 * the one update that the client will ever send for that attempt. */
#pragma once

#include "client/failover/failover_client.h"
#include "client/federated/change.h"
#include "client/federated/masker.h"
#include "client/federated/privacy_record.h"

/* The protection that the client insists on, whatever the server says. */
struct client_requirements {
    bool needs_masking;
    int64_t least_clients;
    int64_t least_threshold;
    STACK_OF(X509) * peers;
};

enum participation_state {
    PARTICIPATION_NONE,  /* The client is in no attempt, and may send nothing. */
    PARTICIPATION_PLAIN, /* The attempt has no terms, so the update is sent as it is. */
    /* The attempt has terms, and the update has not been given yet. */
    PARTICIPATION_TRAINING,
    PARTICIPATION_PREPARED, /* The update has been converted, and will not change. */
    PARTICIPATION_DELIVERED /* A server has counted the update. */
};

/* To initialise it, zero it and set `failover`, `name`, `requirements` and `record`. */
struct participation {
    struct failover_client *failover;
    char *name;
    struct client_requirements requirements;
    struct privacy_record record;

    /* Once set, the client sends nothing to an attempt that it does not know. */
    bool has_seen_terms;
    enum participation_state state;
    uint64_t attempt;
    struct terms terms;
    /* A copy of the published model, with 16-bit floats widened to F32. */
    struct model_buffer *base;
    uint64_t noise_id;
    bool is_spent; /* The privacy record has counted this update. */
    muster_clipping clipping;

    uint64_t tally[MOST_TALLY_WORDS];
    struct masker *masker;
    struct arena roster; /* Holds the roster's notes for the masker. */
    size_t step;         /* The next step of participation_run_secure_rounds. */
};

/* Ends the last participation, and begins one from the model that Start returned. Terms that fall
 * short of the client's requirements give MUSTER_REASON_UNTRUSTED. */
muster_status participation_begin(struct participation *participation,
                                  const struct model_buffer *admission, muster_error *error);

/* Whether an update for that attempt may be sent as it is, without clipping, noise or masks. */
bool participation_is_plain(const struct participation *participation, uint64_t attempt);

/* Checks the update, whose tensors have that layout, and makes what will be sent. After one
 * success, later updates for the same attempt are ignored. */
muster_status participation_prepare_update(struct participation *participation, uint64_t attempt,
                                           const muster_update *update, const struct layout *layout,
                                           muster_error *error);

/* An upload's `before_sending`, which records the privacy that the update spends. `context` is the
 * participation. */
muster_status participation_spend_privacy(void *context, muster_error *error);

/* Takes a masked update through the rounds of secure aggregation. After MUSTER_UNAVAILABLE or
 * MUSTER_CANCELLED, another call goes on from the same step. */
muster_status participation_run_secure_rounds(struct participation *participation,
                                              muster_error *error);

/* Wipes and frees what belongs to the attempt, and enters that state. */
void participation_end(struct participation *participation, enum participation_state state);
