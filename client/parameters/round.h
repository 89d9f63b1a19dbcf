/* One request to each of several servers, and their replies, all under way together. */
#pragma once

#include "client/parameters/handle_state.h"
#include "common/base/error.h"

/* Begins the channel's request for the next round. The caller may then add to it. */
void channel_ask(struct server_channel *channel, Muster__V1__ParameterRequest__Kind kind);

/* Sends the requests that have been begun, and waits for their replies. Every failure that another
 * attempt may mend is returned as MUSTER_UNAVAILABLE. */
muster_status round_run(muster_parameters *parameters, muster_error *error);
