/* A server's side towards its callers: the Federation service, on the loop. It moves models to and
 * from files, and leaves every decision to the council. */
#pragma once

#include "common/rpc/channel.h"
#include "common/rpc/server.h"
#include "server/federation/core/desk.h"
#include "server/ops/metrics_page.h"

#define LEAST_MEMORY_BUDGET_BYTES (32 * MIB)

struct front;

struct front_options {
    struct desk *desk;
    struct log *log;
    struct workshop workshop;
    char job[LIMIT_NAME_BYTES + 1]; /* A certificate that is confined to another is refused. */
    int64_t memory_budget_bytes;
    const struct rpc_channel_options *scheduler; /* NULL to stand alone. It is copied. */
};

/* Takes the listening socket, even when it fails. */
muster_status front_new(struct event_base *loop, int fd, struct credentials *credentials,
                        const struct front_options *options, struct front **out,
                        muster_error *error);
void front_free(struct front *front);

void front_renew(struct front *front, struct credentials *credentials);
void front_write_metrics(const struct front *front, struct metrics_page *page);
