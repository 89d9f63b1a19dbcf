/* The thread that carries a communicator's tagged messages, all at once. */
#pragma once

#include "client/comm/request.h"

muster_status post_start(muster_comm *comm, const struct message *message, muster_request **out,
                         muster_error *error);

/* Waits for those that are pending. Accepts NULL. */
void post_free(struct post *post);
