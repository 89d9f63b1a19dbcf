/* A server's side towards its callers: the Federation service, on the loop. It moves models to and
 * from files, and leaves every decision to the council. */
#pragma once

#include "common/rpc/channel.h"
#include "common/rpc/server.h"
#include "server/federation/core/proposal_queue.h"
#include "server/ops/metrics_page.h"

#define LEAST_MEMORY_BUDGET_BYTES (32 * MIB)

struct fl_service;

struct fl_service_options {
    struct proposal_queue *queue;
    struct log *log;
    struct state_dir state_dir;
    char job[LIMIT_NAME_BYTES + 1]; /* A certificate that is confined to another is refused. */
    int64_t memory_budget_bytes;
    const struct rpc_channel_options *scheduler; /* NULL to stand alone. It is copied. */
};

/* Takes the listening socket, even when it fails. */
muster_status fl_service_new(struct event_base *loop, int fd, struct credentials *credentials,
                             const struct fl_service_options *options, struct fl_service **out,
                             muster_error *error);
void fl_service_free(struct fl_service *service);

void fl_service_renew(struct fl_service *service, struct credentials *credentials);
void fl_service_write_metrics(const struct fl_service *service, struct metrics_page *page);
