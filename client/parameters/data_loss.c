#include "client/parameters/data_loss.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "common/protocol/parameters/parameter_rules.h"

/* Remembers the revisions in a reply. Those of a pending push are ignored, since that push will be
 * sent again if it is lost. */
static void note_revisions(struct data_loss_tracker *data_loss,
                           const struct server_channel *channel)
{
    const ProtobufCBinaryData *given = &channel->reply->revisions;
    const size_t size = sizeof(struct shard_revision);
    const bool is_for_each = given->len == index_range_size(channel->shards) * size;
    if (channel->reply->is_pending || !(is_for_each || given->len == size))
        return;
    for (size_t i = 0; i < index_range_size(channel->shards); i++)
        memcpy(&data_loss->seen[channel->shards.first + i],
               given->data + (is_for_each ? i * size : 0), size);
}

/* Several servers may report the same loss, and each of them learns how many steps were lost only
 * gradually. So all reports in one layout count as one loss. */
void data_loss_note(muster_parameters *parameters, const struct server_channel *channel)
{
    const Muster__V1__ParameterReply *reply = channel->reply;
    muster_parameters_status *status = &parameters->status;
    struct data_loss_tracker *data_loss = &parameters->data_loss;
    note_revisions(data_loss, channel);
    if (!reply->went_back && reply->last_lost_step == 0)
        return;
    const bool is_news = data_loss->layout != parameters->layout;
    if (!reply->went_back && !parameters->hello.is_resuming)
        data_loss->earlier_layout = parameters->layout;
    if (!reply->went_back && is_news && data_loss->earlier_layout == parameters->layout)
        return;

    data_loss->lacks_shards |= reply->lacks_shards != 0;
    if (is_news) {
        data_loss->layout = parameters->layout;
        data_loss->server = (int32_t)(channel - parameters->channels);
        status->losses++;
        if (!data_loss->is_unreported)
            status->first_lost_step = status->last_lost_step = 0;
        data_loss->is_unreported = true;
    }
    if (reply->last_lost_step != 0 &&
        (status->last_lost_step == 0 || reply->first_lost_step < status->first_lost_step))
        status->first_lost_step = reply->first_lost_step;
    status->last_lost_step = MAX(status->last_lost_step, reply->last_lost_step);
}

muster_status data_loss_report(muster_parameters *parameters, muster_error *error)
{
    struct data_loss_tracker *data_loss = &parameters->data_loss;
    const muster_parameters_status *status = &parameters->status;
    if (!data_loss->is_unreported)
        return MUSTER_OK;
    char what[96] = "";
    if (status->last_lost_step != 0)
        text_append(what, sizeof what, "steps %" PRIu64 " to %" PRIu64, status->first_lost_step,
                    status->last_lost_step);
    else
        text_append(what, sizeof what, "values that it had stored");
    const bool lacks_shards = data_loss->lacks_shards;
    parameters->knows_of_gaps |= lacks_shards;
    data_loss->is_unreported = data_loss->lacks_shards = false;
    /* Repeating the call would not help here, so the error does not have MUSTER_REASON_STEPS_LOST,
     * which tells the program to repeat it. */
    if (lacks_shards)
        return error_blame(
            error, MUSTER_DATA_LOSS, MUSTER_REASON_NONE, data_loss->server,
            "server %d came back without its checkpoints, and lost %s. Give every server its "
            "--state, or initialise each name again to fill the missing shards",
            data_loss->server, what);
    return error_blame(
        error, MUSTER_DATA_LOSS, MUSTER_REASON_STEPS_LOST, data_loss->server,
        "the weights went back: server %d lost %s; to go on from there, make the call again",
        data_loss->server, what);
}

bool data_loss_has_seen_every_shard(const muster_parameters *parameters)
{
    for (size_t i = 0; i < SHARDS; i++) {
        if (parameters->data_loss.seen[i].layout == 0)
            return false;
    }
    return true;
}
