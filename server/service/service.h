/* The Scheduler, KeyValue and Admin services: the state machine, driven by RPCs and a clock. */
#pragma once

#include "common/rpc/server.h"
#include "server/store/store.h"

struct service;

struct service_options {
    SSL_CTX *tls; /* Each of these may be NULL, and must outlive the service. */
    struct log *log;
    struct store *store;
};

/* Restores what the store holds. */
muster_status service_new(struct event_base *loop, const struct service_options *options,
                          struct service **out, muster_error *error);

/* Takes the listening socket, even when it fails. */
muster_status service_listen(struct service *service, int fd, muster_error *error);
void service_free(struct service *service);

/* If the store fails, the service answers nothing more and ends the loop. This says why. */
muster_status service_check(const struct service *service, muster_error *error);
