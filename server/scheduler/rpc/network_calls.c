#include "server/scheduler/rpc/network_calls.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/pki/identity.h"
#include "common/protocol/scheduler/methods.h"
#include "server/relay/relay.h"
#include "server/relay/ticket.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"

static muster_status check_signal(const Muster__V1__PeerSignal *signal, muster_error *error)
{
    if (signal == NULL || signal->type < MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_DIAL_ME ||
        signal->type > MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_FAILED)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "signal.type is missing or unknown");
    return text_check_name("signal.message", signal->message, sizeof error->message, error);
}

static Muster__V1__RelayTicket view_ticket(const struct relay *relay, struct ticket *ticket)
{
    Muster__V1__RelayTicket view = MUSTER__V1__RELAY_TICKET__INIT;
    view.address = (char *)relay_address(relay);
    view.pass = (ProtobufCBinaryData){sizeof ticket->pass, (uint8_t *)&ticket->pass};
    view.secret = (ProtobufCBinaryData){sizeof ticket->secret, ticket->secret};
    return view;
}

/* The two tickets for a link: first the caller's, then the other member's. */
struct ticket_pair {
    struct ticket tickets[2];
    Muster__V1__RelayTicket views[2];
};

static muster_status write_tickets(const struct relay *relay, const struct member *receiver,
                                   const Muster__V1__PeerSignal *signal, struct ticket_pair *pair,
                                   muster_error *error)
{
    if (relay == NULL)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "the scheduler has no relay (--relay-listen)");
    const struct meeting_terms terms = {
        .communicator_key = receiver->generation->communicator_key,
        .from_rank = signal->from_rank,
        .to_rank = signal->to_rank,
        .is_for_messages = signal->is_for_messages,
        .stripe = signal->stripe,
    };
    if (!relay_write_tickets(relay, &terms, pair->tickets))
        return error_no_memory(error);
    for (size_t side = 0; side < COUNT_OF(pair->views); side++)
        pair->views[side] = view_ticket(relay, &pair->tickets[side]);
    return MUSTER_OK;
}

/* Sends the signal on the node's event stream, with only the fields that this release knows and has
 * checked. */
static void pass_on(const struct node *node, const Muster__V1__PeerSignal *from,
                    Muster__V1__RelayTicket *ticket)
{
    Muster__V1__PeerSignal signal = *from;
    signal.base = (ProtobufCMessage){from->base.descriptor};
    signal.ticket = ticket;
    Muster__V1__Event event = MUSTER__V1__EVENT__INIT;
    event.type = MUSTER__V1__EVENT_TYPE__EVENT_TYPE_PEER_SIGNAL;
    event.state = (Muster__V1__JobState)node->run->state;
    event.epoch = node->run->epoch;
    event.rank = -1;
    event.signal = &signal;
    if (node->watcher != NULL)
        rpc_call_send(node->watcher, &event.base);
}

void handle_signal_peer(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    struct service *service = context;
    const Muster__V1__SignalPeerRequest *request = (const void *)message;
    const Muster__V1__PeerSignal *signal = request->signal;
    struct node *node = service_find_node(service, call, request->lease);
    if (node == NULL)
        return;

    const struct member *receiver = NULL;
    struct ticket_pair pair;
    muster_error error;
    muster_status status = check_signal(signal, &error);
    if (status == MUSTER_OK)
        status = scheduler_find_receiver(node, signal->communicator_id, signal->from_rank,
                                         signal->to_rank, &receiver, &error);
    const bool needs_tickets =
        status == MUSTER_OK && signal->type == MUSTER__V1__SIGNAL_TYPE__SIGNAL_TYPE_MEET_AT_RELAY;
    if (needs_tickets)
        status = write_tickets(service->options.relay, receiver, signal, &pair, &error);
    if (status == MUSTER_OK)
        pass_on(receiver->node, signal, needs_tickets ? &pair.views[1] : NULL);

    Muster__V1__SignalPeerResponse response = MUSTER__V1__SIGNAL_PEER_RESPONSE__INIT;
    response.ticket = needs_tickets ? &pair.views[0] : NULL;
    service_reply(call, &response.base, &error, status);
}

void handle_describe_scheduler(void *context, struct rpc_call *call,
                               const ProtobufCMessage *message UNUSED)
{
    const struct service *service = context;
    struct identity_text identity = identity_format(rpc_call_identity(call));
    Muster__V1__DescribeSchedulerResponse response = MUSTER__V1__DESCRIBE_SCHEDULER_RESPONSE__INIT;
    response.version = MUSTER_VERSION_TEXT;
    response.time_ms = clock_now_ms() + clock_calendar_offset_ms();
    response.keeps_state = service->options.store != NULL;
    response.caller_identity = identity.text;
    response.caller_job = (char *)rpc_call_identity(call)->job;
    response.caller_address = (char *)rpc_call_address(call);
    if (service->options.relay != NULL)
        response.relay_address = (char *)relay_address(service->options.relay);
    rpc_call_reply(call, &response.base);
}
