#include "client/parameters/links.h"

#include <inttypes.h>
#include <muster/comm.h>
#include <muster/kv.h>

#include "client/node/attachment.h"
#include "client/pairing/pairing.h"
#include "client/parameters/data_loss.h"
#include "client/parameters/frame_list.h"
#include "client/parameters/round.h"
#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/net/backoff.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"

/* Each wait for a server's record is short, because a rank that has been scaled away never gets
 * one. */
enum {
    RECORD_WAIT_MS = 500
};

static muster_status read_server_records(muster_parameters *parameters,
                                         struct server_record *records, muster_error *error)
{
    for (int32_t rank = 0; rank == 0 || rank < records[0].servers; rank++) {
        const muster_status status =
            server_record_read(parameters->node, rank, RECORD_WAIT_MS, &records[rank], error);
        if (status == MUSTER_DEADLINE_EXCEEDED ||
            (status == MUSTER_OK && records[rank].layout != records[0].layout))
            return error_blame(error, MUSTER_UNAVAILABLE, MUSTER_REASON_TIMEOUT, rank,
                               "server %d is not ready: the servers are starting or scaling, or "
                               "one is away",
                               rank);
        if (status != MUSTER_OK)
            return status;
    }
    return MUSTER_OK;
}

/* Adopts a new layout. Servers that stay keep their links, whatever their ranks are now. */
static void rearrange(muster_parameters *parameters, const struct server_record *records)
{
    muster_comm *pairs[LIMIT_SERVERS] = {NULL};
    const int32_t servers = records[0].servers;
    EACH_CHANNEL (channel, parameters) {
        int32_t rank = 0;
        while (rank < servers &&
               (records[rank].server_id != channel->server_id || pairs[rank] != NULL))
            rank++;
        if (rank < servers)
            pairs[rank] = channel->pair;
        else
            muster_comm_free(channel->pair);
        channel->pair = NULL;
    }
    parameters->layout = records[0].layout;
    parameters->status.servers = servers;
    for (int32_t rank = 0; rank < servers; rank++) {
        parameters->channels[rank].server_id = records[rank].server_id;
        parameters->channels[rank].pair = pairs[rank];
        parameters->channels[rank].shards = shards_of_server(rank, servers);
    }
}

static muster_status pair_with(muster_parameters *parameters, struct server_channel *channel,
                               muster_error *error)
{
    muster_node *node = parameters->node;
    struct parameter_key connect_request = parameter_connect_prefix(channel->server_id);
    text_append(connect_request.text, sizeof connect_request.text, "%016" PRIx64 "-%" PRIu64,
                parameters->hello.session, ++parameters->connect_requests);
    muster_status status = muster_kv_set(node, connect_request.text, "", 0, error);
    if (status == MUSTER_OK)
        status = muster_kv_set(node, parameter_wakeup_key(channel->server_id).text, "", 0, error);
    if (status != MUSTER_OK)
        return status;

    status = pair_form(node, connect_request.text, PAIR_WORKER,
                       MIN(parameters->timeout_ms + LIMIT_PARAMETER_HOLD_MS, LIMIT_DURATION_MS),
                       &channel->pair, error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    error_prepend(error, "pair with server %d", (int)(channel - parameters->channels));
    if (status == MUSTER_CANCELLED || status == MUSTER_RESOURCE_EXHAUSTED)
        return status;
    muster_kv_delete(node, connect_request.text, NULL, NULL);
    return error->status = MUSTER_UNAVAILABLE;
}

muster_status links_say_hello(muster_parameters *parameters, muster_error *error)
{
    Muster__V1__ParameterHello *hello = &parameters->hello;
    hello->revisions = (ProtobufCBinaryData){sizeof parameters->data_loss.seen,
                                             (uint8_t *)parameters->data_loss.seen};
    EACH_CHANNEL (channel, parameters) {
        channel_ask(channel, KIND(HELLO));
        channel->request.hello = hello;
        channel->request.step = parameters->status.step;
    }
    const muster_status status = round_run(parameters, error);
    if (status != MUSTER_OK)
        return status;
    EACH_CHANNEL (channel, parameters) {
        channel->has_state = channel->reply->has_state;
    }
    if (hello->is_resuming)
        return MUSTER_OK;

    hello->is_resuming = true;
    hello->sure_step = hello->is_asynchronous ? 0 : UINT64_MAX;
    EACH_CHANNEL (channel, parameters) {
        hello->first_step = MAX(hello->first_step, channel->reply->step);
        hello->sure_step = MIN(hello->sure_step, channel->reply->least_step);
    }
    parameters->status.step = hello->first_step;
    return MUSTER_OK;
}

muster_status links_open(muster_parameters *parameters, muster_error *error)
{
    struct server_record records[LIMIT_SERVERS];
    muster_status status = read_server_records(parameters, records, error);
    if (status != MUSTER_OK)
        return status;
    rearrange(parameters, records);
    EACH_CHANNEL (channel, parameters) {
        if (status == MUSTER_OK && channel->pair == NULL)
            status = pair_with(parameters, channel, error);
    }
    if (status == MUSTER_OK)
        status = links_say_hello(parameters, error);
    parameters->is_linked = status == MUSTER_OK;
    return status;
}

static muster_status retry(muster_parameters *parameters, parameter_attempt *attempt,
                           const void *context, muster_error *error)
{
    muster_node *node = parameters->node;
    struct backoff backoff = {0};
    muster_error latest;
    parameters->deadline_ms = attachment_clock_ms(node) + parameters->timeout_ms;
    for (int tries = 1;; tries++) {
        muster_status status = parameters->is_linked ? MUSTER_OK : links_open(parameters, &latest);
        if (status == MUSTER_OK && attempt != NULL)
            status = data_loss_report(parameters, &latest);
        if (status == MUSTER_OK && attempt != NULL)
            status = attempt(parameters, context, &latest);
        parameters->knows_of_gaps |=
            status == MUSTER_DATA_LOSS && latest.reason != MUSTER_REASON_STEPS_LOST;
        if (status != MUSTER_UNAVAILABLE)
            return status == MUSTER_OK ? MUSTER_OK : error_copy(error, &latest);

        parameters->is_linked = false;
        status = attachment_check_failure(node, error);
        if (status != MUSTER_OK)
            return status;
        if (attachment_clock_ms(node) >= parameters->deadline_ms) {
            error_prepend(&latest, "gave up after %s", text_duration(parameters->timeout_ms).text);
            return error_copy(error, &latest);
        }
        const int64_t pause_ms = tries > 1 ? backoff_next_ms(&backoff) : 0;
        status = attachment_pause(node, pause_ms, error);
        if (status != MUSTER_OK)
            return status;
    }
}

muster_status links_retry(muster_parameters *parameters, parameter_attempt *attempt,
                          const void *context, muster_error *error)
{
    attachment_lock(parameters->node);
    const muster_status status = retry(parameters, attempt, context, error);
    attachment_unlock(parameters->node);
    return status;
}

void links_free(muster_parameters *parameters)
{
    for (size_t i = 0; i < LIMIT_SERVERS; i++) {
        struct server_channel *channel = &parameters->channels[i];
        muster_comm_free(channel->pair);
        buffer_fini(&channel->items);
        buffer_fini(&channel->encoded);
        frame_list_fini(&channel->outgoing);
        frame_list_fini(&channel->incoming);
    }
    arena_fini(&parameters->replies);
}
