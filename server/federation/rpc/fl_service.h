/* The Federation service, which runs on the server's event loop. It moves models between
 * connections and files, and leaves every decision to the replica. */
#pragma once

#include "common/base/error.h"
#include "common/rpc/server.h"
#include "common/trust/credentials.h"
#include "server/federation/rpc/service_options.h"

struct fl_service;

/* Begins to serve. It takes ownership of the listening socket, even when it fails. */
muster_status fl_service_new(struct event_base *loop, int fd, struct credentials *credentials,
                             const struct fl_service_options *options, struct fl_service **out,
                             muster_error *error);
void fl_service_free(struct fl_service *service);

/* Uses these credentials for new connections. */
void fl_service_renew(struct fl_service *service, struct credentials *credentials);
