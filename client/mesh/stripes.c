#include "client/mesh/stripes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "client/link/striped_link.h"
#include "client/mesh/peer.h"
#include "client/mesh/pool_sizer.h"
#include "client/node/control.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/net/socket.h"
#include "common/rpc/channel.h"

/* One stripe's way from this end to a finished handshake. */
struct stripe_dial {
    struct list_entry in_peer;
    struct peer *peer;
    uint32_t stripe;
    /* This is set if the peer asked for the stripe. The peer's port then runs the handshake. */
    relayed_socket_handler *take_relayed;
    struct rpc_request *signal;
    struct relay_dial *relay;
    struct handshake *handshake;
};

bool stripes_has_room(const struct peer *peer, uint32_t stripe)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    return stripe > 0 && stripe < peer->link->stripe_limit &&
           !(peer->tried_stripes >> stripe & 1) &&
           peer->mesh->node->loop.stripe_count <
               MIN(files.rlim_cur / LIMIT_FILES_PER_STRIPE, LIMIT_NODE_STRIPES);
}

void stripes_reserve(struct peer *peer, uint32_t stripe)
{
    peer->tried_stripes |= 1U << stripe;
    peer->stripe_count++;
    peer->mesh->node->loop.stripe_count++;
}

void stripes_end_handshake(struct peer *peer, uint32_t stripe, struct link *connection)
{
    muster_node *node = peer->mesh->node;
    if (connection != NULL) {
        striped_link_add(peer->link, stripe, connection);
        pool_sizer_start(node);
    } else {
        striped_link_give_up(peer->link, stripe);
        peer->stripe_count--;
        node->loop.stripe_count--;
    }
    peer_wake_user(peer);
}

static void dial_free(struct stripe_dial *dial)
{
    list_remove(&dial->in_peer);
    rpc_request_cancel(dial->signal);
    relay_dial_free(dial->relay);
    handshake_free(dial->handshake);
    free(dial);
}

static void end_dial(struct stripe_dial *dial, struct link *connection)
{
    stripes_end_handshake(dial->peer, dial->stripe, connection);
    dial_free(dial);
}

static void on_handshake_done(void *context, enum handshake_outcome outcome UNUSED,
                              struct link *link, const muster_error *error UNUSED)
{
    end_dial(context, link);
}

static struct link_params params_of(const struct stripe_dial *dial)
{
    struct link_params params = peer_link_params(dial->peer, dial->peer->path);
    params.stripe = dial->stripe;
    params.may_share_memory = false;
    return params;
}

static void on_relay_joined(void *context, int fd, const muster_error *error UNUSED)
{
    struct stripe_dial *dial = context;
    const muster_node *node = dial->peer->mesh->node;
    if (dial->take_relayed != NULL) {
        if (fd >= 0)
            dial->take_relayed(node->loop.port, fd);
        dial_free(dial);
        return;
    }
    const struct link_params params = params_of(dial);
    if (fd >= 0)
        dial->handshake = handshake_begin(
            control_loop(node->control), node->peer_tls, fd, &params,
            &(struct handshake_callbacks){.done = on_handshake_done, .context = dial});
    if (dial->handshake == NULL)
        end_dial(dial, NULL);
}

static void on_signal_answered(void *context, const ProtobufCMessage *message)
{
    struct stripe_dial *dial = context;
    const Muster__V1__SignalPeerResponse *response = (const void *)message;
    mesh_dial_relay(dial->peer->mesh, response->ticket, on_relay_joined, dial, &dial->relay, NULL);
}

static void on_signal_done(void *context, const muster_error *error UNUSED)
{
    struct stripe_dial *dial = context;
    dial->signal = NULL;
    if (dial->relay == NULL)
        end_dial(dial, NULL);
}

static bool ask_for_ticket(struct stripe_dial *dial)
{
    muster_node *node = dial->peer->mesh->node;
    Muster__V1__PeerSignal signal =
        peer_signal(dial->peer, MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY);
    signal.stripe = dial->stripe;
    Muster__V1__SignalPeerRequest request = MUSTER__V1__SIGNAL_PEER_REQUEST__INIT;
    request.lease = node->lease;
    request.signal = &signal;
    const struct rpc_request_options options = {.deadline_ms = clock_now_ms() + LIMIT_CONNECT_MS,
                                                .received = on_signal_answered,
                                                .done = on_signal_done,
                                                .context = dial};
    dial->signal =
        rpc_request_start(node->loop.channel, &method_signal_peer, &request.base, &options);
    return dial->signal != NULL;
}

static bool dial_directly(struct stripe_dial *dial)
{
    struct link_params params = params_of(dial);
    params.connect_ms = LIMIT_CONNECT_MS;
    return peer_dial(dial->peer, &params,
                     &(struct handshake_callbacks){.done = on_handshake_done, .context = dial},
                     &dial->handshake, NULL) == MUSTER_OK;
}

/* Returns NULL if memory ran out. */
static struct stripe_dial *dial_new(struct peer *peer, uint32_t stripe)
{
    struct stripe_dial *dial = calloc(1, sizeof *dial);
    if (dial != NULL) {
        dial->peer = peer;
        dial->stripe = stripe;
        list_append(&peer->stripe_dials, &dial->in_peer, dial);
    }
    return dial;
}

static void open_stripes(void *context)
{
    struct peer *peer = context;
    if (peer->mesh->has_failed)
        return;
    for (uint32_t stripe = 1; stripes_has_room(peer, stripe); stripe++) {
        struct stripe_dial *dial = dial_new(peer, stripe);
        if (dial == NULL)
            return;
        stripes_reserve(peer, stripe);
        if (!(peer->path == MUSTER_PATH_RELAYED ? ask_for_ticket(dial) : dial_directly(dial)))
            end_dial(dial, NULL);
    }
}

/* This runs on the thread that uses the link. */
static void on_first_long_message(void *context)
{
    struct peer *peer = context;
    control_run(peer->mesh->node->control, open_stripes, peer);
}

/* A relay, or whatever answers at an advertised address, may lead anywhere. A number of stripes
 * that was asked for is always used. */
static bool is_within_host(const struct peer *peer, const struct link *link)
{
    const muster_node *node = peer->mesh->node;
    return link->path != MUSTER_PATH_RELAYED && !settings_has(&node->settings, SETTING_STRIPES) &&
           node->inbound != MUSTER__V1__INBOUND__INBOUND_PROMISED &&
           peer->inbound != MUSTER__V1__INBOUND__INBOUND_PROMISED &&
           strcmp(socket_local_address(link->fd).host, socket_peer_address(link->fd).host) == 0;
}

void stripes_prepare(struct peer *peer, struct link *link)
{
    if (link->stripe_limit == 0)
        return;
    const bool has_dialled = peer_is_ours_to_dial(peer) != (link->path == MUSTER_PATH_REVERSED);
    const bool can_dial_again =
        has_dialled && (link->path != MUSTER_PATH_RELAYED || peer->mesh->has_long_transfers);
    striped_link_set_owner(
        link, &(struct stripe_owner){.pool = peer->mesh->node->stripe_pool,
                                     .needs_stripes = can_dial_again ? on_first_long_message : NULL,
                                     .context = peer,
                                     .is_within_host = is_within_host(peer, link)});
}

/* The link itself may still be in its handshake at this end. The stripe's hello then waits for it.
 */
void stripes_answer_signal(struct peer *peer, const Muster__V1__PeerSignal *signal,
                           relayed_socket_handler *take_relayed)
{
    struct stripe_dial *dial =
        peer->stripe_dials.count < LIMIT_STRIPES ? dial_new(peer, signal->stripe) : NULL;
    if (dial == NULL)
        return;
    dial->take_relayed = take_relayed;
    if (mesh_dial_relay(peer->mesh, signal->ticket, on_relay_joined, dial, &dial->relay, NULL) !=
        MUSTER_OK)
        dial_free(dial);
}

void stripes_stop(struct peer *peer)
{
    while (peer->stripe_dials.count > 0)
        dial_free(list_first(&peer->stripe_dials));
}

void stripes_free_link(struct peer *peer)
{
    if (peer->stripe_count > 0)
        peer->mesh->node->loop.stripe_count -= peer->stripe_count;
    peer->stripe_count = 0;
    link_free(atomic_exchange(&peer->link, NULL));
}
