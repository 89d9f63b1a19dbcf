/* One try at one call to one federated server, on a connection of its own. It blocks. */
#pragma once

#include "client/failover/model_buffer.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/protocol/federation/masking.h"
#include "common/rpc/channel.h"

struct call_attempt {
    const struct rpc_method *method;
    const ProtobufCMessage *request;
    /* For an upload: what follows the head. */
    const struct layout *layout;
    const muster_tensor *tensors;
    /* For a method that gives neither answers nor models: where its response lives. */
    struct arena *arena;
    struct notes *notes; /* For GetNotes, each try of which empties the arena. */
    /* If set, it runs when the server asks for an upload's data. If it fails, none is sent. */
    muster_status (*before_sending)(void *context, muster_error *error);
    void *context;

    /* What came back. */
    Muster__V1__FederationVerdict verdict;
    int64_t retry_after_ms;
    char message[400];
    struct model_buffer *model_buffer; /* The caller's, if the verdict accepts. */
    void *response;
};

struct interruption {
    int (*is_due)(void *context); /* May be NULL. */
    void *context;
};

enum {
    INTERRUPTION_POLL_MS = 100
};

muster_status interruption_check(const struct interruption *interruption, muster_error *error);

/* Succeeds with any verdict. MUSTER_UNAVAILABLE is worth another try. */
muster_status call_attempt_run(struct call_attempt *call, const struct rpc_channel_options *target,
                               const struct interruption *interruption, muster_error *error);
