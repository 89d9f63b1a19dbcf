/* An NCCL communicator that cannot hang. It is of NCCL's non-blocking kind, so no thread stays
 * within NCCL. A watchdog thread aborts it as soon as Muster's communicator has failed, which
 * releases the streams. In the other direction, that thread fails Muster's communicator when NCCL
 * reports an error or makes no progress. Every failure of the functions here sticks to the
 * communicator. */
#pragma once

#include <pthread.h>

#include "client/cuda/device.h"
#include "client/cuda_loader/nccl.h"
#include "common/base/stopwatch.h"

/* Zero this, set `device`, and load `nccl`. */
struct nccl_watchdog {
    const struct device *device;
    struct nccl nccl;

    pthread_t thread;
    bool has_thread;
    uint64_t call_count;
    uint64_t history; /* A hash of the calls' arguments. */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool is_ending;
    bool is_finalized;
    nccl_comm handle;   /* NULL once the watchdog is aborting or destroying NCCL's communicator. */
    muster_error fault; /* The first error from NCCL or the device. */
    /* A ring of events, each of which follows one call on its stream. Those from `ended` up to
     * `queued` have yet to happen. */
    cuda_event events[LIMIT_NCCL_CALLS];
    uint64_t queued;
    uint64_t ended;
    /* The time since a call last ended, or since the first pending one was queued. */
    struct stopwatch stalled;
    int64_t timeout_ms; /* The latest call's timeout. */
};

/* Starts the thread, and waits for at most `timeout_ms` for NCCL to connect the ranks. NCCL sends
 * over the plug-in's network with that number, or with 0 over its own. */
muster_status nccl_watchdog_start(struct nccl_watchdog *self, const struct nccl_id *id,
                                  int32_t network, int64_t timeout_ms, muster_error *error);

/* Queues a call on its stream, and returns once NCCL has launched it. */
muster_status nccl_watchdog_run(struct nccl_watchdog *self, const struct device_call *call,
                                muster_error *error);

/* Waits until every call so far has ended on every rank, and checks that the ranks made the same
 * calls. This is itself a collective. */
muster_status nccl_watchdog_wait(struct nccl_watchdog *self, muster_error *error);

/* Ends NCCL's communicator and the thread. Returns false if the thread is stuck within NCCL; this
 * struct and its device must then never be freed. */
bool nccl_watchdog_fini(struct nccl_watchdog *self);
