/* The Scheduler, KeyValue and Admin services: the state machine, driven by RPCs and a clock. */
#pragma once

#include "common/base/error.h"
#include "common/net/loop.h"
#include "common/trust/credentials.h"
#include "server/scheduler/rpc/service_options.h"

struct service;

/* Makes the service and restores what the store holds. The service runs on the loop's thread. */
muster_status service_new(struct event_base *loop, const struct service_options *options,
                          struct service **out, muster_error *error);

/* Starts serving. Takes the listening socket, even when it fails. Without credentials, callers are
 * not authenticated. */
muster_status service_listen(struct service *service, int fd, struct credentials *credentials,
                             muster_error *error);
void service_free(struct service *service);

/* Returns why the service has stopped, or MUSTER_OK. If the store fails, the service answers
 * nothing more and ends the loop. */
muster_status service_check(const struct service *service, muster_error *error);

/* Switches to new credentials, and evicts the nodes whose certificates they revoke. `context` is a
 * struct service that is listening. */
void service_renew(void *context, struct credentials *credentials);
