/* The insides of a worker's handle on the parameter servers.
 *
 * A call is an attempt that is safe to make again: a few rounds, each of which asks some servers at
 * once. Whatever disturbs it, the handle finds the servers anew and starts the attempt over. */
#pragma once

#include <muster/request.h>

#include "client/node/attachment.h"
#include "client/pairing/pairing.h"
#include "client/parameters/frame_list.h"
#include "common/base/index.h"
#include "common/base/list.h"

#define KIND(name) MUSTER__V1__PARAMETER_REQUEST__KIND__KIND_##name

enum {
    FRAMES_IN_FLIGHT = 8
};

/* To one server. */
struct server_channel {
    uint64_t server_id;
    muster_comm *pair; /* NULL once it has failed. */
    struct index_range shards;
    bool has_state; /* Its server writes checkpoints. */

    bool is_asked; /* In the next round. */
    Muster__V1__ParameterRequest request;
    struct buffer items;
    struct frame_list outgoing;
    struct frame_list incoming;
    const Muster__V1__ParameterReply *reply; /* Until the next round. */

    /* round.c's. */
    struct buffer encoded;
    struct message_head head;
    muster_request *in_flight[FRAMES_IN_FLIGHT];
    size_t started;
    size_t staged_bytes;
    muster_error error;
};

/* A name that this handle has initialised. */
struct declared_tensor {
    struct table_definition definition;
    struct list_entry in_handle;
    uint64_t last_call; /* To have listed it. */
};

/* What the handle knows of weights that went back. */
struct data_loss_tracker {
    struct shard_revision seen[SHARDS];
    uint64_t layout;         /* The last in which it heard of a loss of its own. */
    uint64_t earlier_layout; /* In which it opened, if a loss had been found before. */
    bool is_unreported;      /* The program has yet to hear of it, */
    bool lacks_shards;       /* and that some shards are empty. */
    int32_t server;
};

struct muster_parameters {
    muster_node *node;
    struct node_facts facts;
    int64_t timeout_ms;
    Muster__V1__ParameterHello hello;
    muster_parameters_status status;
    struct data_loss_tracker data_loss;
    bool has_unsaved_pushes; /* Since it last asked for a checkpoint. */
    bool knows_of_gaps;      /* The program has been told that shards are missing. */

    struct index declared_by_name;
    struct list declared;
    uint64_t calls;

    bool is_linked; /* To every server of this layout, with a hello. */
    uint64_t layout;
    uint64_t connect_requests;
    int64_t deadline_ms; /* On the node's clock. */
    struct arena replies;
    struct server_channel channels[LIMIT_SERVERS];
};

#define EACH_CHANNEL(each, parameters)                                                             \
    for (struct server_channel *each = (parameters)->channels;                                     \
         (each) < (parameters)->channels + (parameters)->status.servers; (each)++)

/* A tensor of a call, once it has been checked. */
struct call_item {
    const struct table_definition *definition;
    const uint64_t *ids;
    size_t id_count;
    float *values;
    double learning_rate;
};

struct call_item_list {
    const struct call_item *items;
    size_t count;
};

static inline struct server_channel *channel_of_row(muster_parameters *parameters, uint64_t id)
{
    return &parameters->channels[server_of_shard(shard_of_row(id), parameters->status.servers)];
}

/* Puts `words "name"` before an error. The name may be NULL. */
static inline muster_status name_failure(muster_status status, const char *words, const char *name,
                                         muster_error *error)
{
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "%s \"%.200s\"", words, name != NULL ? name : "");
}

/* round.c. Begins a request, which the caller may add to. */
void channel_ask(struct server_channel *channel, Muster__V1__ParameterRequest__Kind kind);
void channel_add_item(struct server_channel *channel, const struct call_item *item, size_t rows);

/* Sends the requests that have been begun, and takes their replies. MUSTER_UNAVAILABLE stands for
 * all that another attempt may mend. */
muster_status round_run(muster_parameters *parameters, muster_error *error);

/* links.c. Makes the attempt until it gives anything but MUSTER_UNAVAILABLE, or the time is up. */
typedef muster_status parameter_attempt(muster_parameters *parameters, const void *context,
                                        muster_error *error);
muster_status links_retry(muster_parameters *parameters, parameter_attempt *attempt,
                          const void *context, muster_error *error);

/* Says hello on every link, which brings the shards' revisions up to date. */
muster_status links_say_hello(muster_parameters *parameters, muster_error *error);

/* Tries once to find every server, pair with it and say hello. */
muster_status links_open(muster_parameters *parameters, muster_error *error);
void links_free(muster_parameters *parameters);

/* departure.c. Tells the job and the servers that this worker has gone. */
void departure_announce(void *context);

/* losses.c. Takes in what a server's reply says of losses, and of the revisions of its shards. */
void data_loss_note(muster_parameters *parameters, const struct server_channel *channel);

/* Fails, once, if the program has yet to hear of a loss. */
muster_status data_loss_report(muster_parameters *parameters, muster_error *error);

bool data_loss_has_seen_every_shard(const muster_parameters *parameters);

/* handle.c. Begins a public call. */
muster_status handle_begin(muster_parameters *parameters, muster_error *error);

/* pieces.c. Copies one of a caller's list, whose items may be of another release's size. */
muster_status list_item_copy(void *to, size_t size, const void *list, size_t index,
                             const char *type, muster_error *error);

/* Room for the pieces of a list, to be freed. */
muster_status call_items_new(const void *list, size_t count, struct call_item **out,
                             muster_error *error);

/* Finds the name, checks the shape against it, and completes the piece. */
muster_status call_item_check(muster_parameters *parameters, const char *name, size_t count,
                              struct call_item *item, muster_error *error);
muster_status call_items_check_size(const struct call_item *items, size_t count,
                                    muster_error *error);

/* Asks every server, and gives each its part of the ids and, if `with_values`, of the values. */
void call_items_pack(muster_parameters *parameters, Muster__V1__ParameterRequest__Kind kind,
                     const struct call_item *items, size_t count, bool with_values);
