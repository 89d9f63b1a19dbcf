/* The Scheduler, KeyValue and Admin services: the state machine, driven by RPCs and a clock. */
#pragma once

#include "common/base/error.h"
#include "common/net/loop.h"
#include "common/trust/credentials.h"
#include "server/scheduler/rpc/service_options.h"

struct service;

/* Restores what the store holds. */
muster_status service_new(struct event_base *loop, const struct service_options *options,
                          struct service **out, muster_error *error);

/* Takes the listening socket, even when it fails. Without credentials, it checks nobody. */
muster_status service_listen(struct service *service, int fd, struct credentials *credentials,
                             muster_error *error);
void service_free(struct service *service);

/* If the store fails, the service answers nothing more and ends the loop. This says why. */
muster_status service_check(const struct service *service, muster_error *error);

/* A daemon's hooks, whose context is a service that listens. The first evicts the nodes whose
 * certificates the new credentials revoke. */
void service_renew(void *context, struct credentials *credentials);
