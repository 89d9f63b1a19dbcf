/* The Launch call. A launcher is a `muster run` process, which starts the nodes of one host.
 *
 * A launcher asks for its processes' ranks before it starts them, so that each finds its rank in
 * its environment. The scheduler places a job's launchers together, once they and any nodes that
 * registered directly fill the job (rendezvous_review.h). It later gives each process the rank that
 * it was promised (reservation.h). Meanwhile the launcher reports which processes have ended or are
 * stopped (process_report.h).
 *
 * A launcher starts no run, because its command may never join, or may join another job. Nothing
 * about launchers is stored. An entry lasts as long as its stream, and after a restart of the
 * scheduler, the launcher opens the stream again and states the ranks that it had been given. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

struct launch_request {
    /* What its processes will state, with the launcher's own id and the prefix of their node ids.
     */
    struct registration registration;
    int32_t process_count;
    int32_t host_number; /* -1 if the launcher states none. */
    const char *master_address;
    int32_t master_port;
    struct restart_terms restart;

    /* What the launcher was told earlier. `placement` is NULL unless it has been placed before. */
    const struct launcher_placement *placement;
    const int32_t *ranks;
    size_t rank_count;
    const char *attempt_id; /* NULL unless it was placed in an attempt. */
    int32_t attempt_size;
};

/* Opens the launcher's stream. The answers come through effects, from the next scheduler_advance
 * on. The launcher is valid until its stream is ended or closed. */
muster_status scheduler_launch(struct scheduler *scheduler, const struct launch_request *stated,
                               void *caller, struct launcher **out, muster_error *error);
