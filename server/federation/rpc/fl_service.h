/* A server's side towards its callers: the Federation service, on the loop. It moves models to and
 * from files, and leaves every decision to the council. */
#pragma once

#include "common/base/error.h"
#include "common/rpc/server.h"
#include "common/trust/credentials.h"
#include "server/federation/rpc/service_options.h"

struct fl_service;

/* Takes the listening socket, even when it fails. */
muster_status fl_service_new(struct event_base *loop, int fd, struct credentials *credentials,
                             const struct fl_service_options *options, struct fl_service **out,
                             muster_error *error);
void fl_service_free(struct fl_service *service);

void fl_service_renew(struct fl_service *service, struct credentials *credentials);
