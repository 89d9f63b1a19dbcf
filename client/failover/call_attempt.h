/* One try at one call to one federated server, on a connection of its own. */
#pragma once

#include "client/failover/model_buffer.h"
#include "common/protocol/federation/federation_methods.h"
#include "common/protocol/federation/masking.h"
#include "common/rpc/channel.h"

struct call_attempt {
    const struct rpc_method *method;
    const ProtobufCMessage *request;
    /* For an upload, the tensors that follow the head. */
    const struct layout *layout;
    const muster_tensor *tensors;
    /* The arena for the response, if the method returns neither an answer nor a model. */
    struct arena *arena;
    /* For GetNotes, where the notes go. They live in `arena`, which each try empties first. */
    struct notes *notes;
    /* If set, this runs when the server asks for an upload's data. If it fails, no data is sent. */
    muster_status (*before_sending)(void *context, muster_error *error);
    void *context;

    /* The fields below are the results. */
    Muster__V1__FederationVerdict verdict;
    int64_t retry_after_ms;
    char message[400];
    /* The model that came with an accepting verdict. The caller frees it. */
    struct model_buffer *model_buffer;
    void *response;
};

struct interruption {
    int (*is_due)(void *context); /* Returns nonzero to interrupt the call. May be NULL. */
    void *context;
};

enum {
    INTERRUPTION_POLL_MS = 100
};

/* Returns MUSTER_CANCELLED if the program asks for an interruption. */
muster_status interruption_check(const struct interruption *interruption, muster_error *error);

/* Makes the call, and blocks until it ends. It succeeds whatever the verdict is. After
 * MUSTER_UNAVAILABLE another try may work. */
muster_status call_attempt_run(struct call_attempt *call, const struct rpc_channel_options *target,
                               const struct interruption *interruption, muster_error *error);
