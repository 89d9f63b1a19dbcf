/* An NCCL communicator that cannot hang. It is of the non-blocking kind, so no thread stays within
 * NCCL; and a thread of its own aborts it as soon as Muster's has failed, which releases the
 * streams. That thread also fails Muster's when NCCL reports an error or makes no progress. */
#pragma once

#include <pthread.h>

#include "client/cuda/device.h"
#include "client/cuda_loader/nccl.h"
#include "common/base/stopwatch.h"

/* Zero it, set the device, and load NCCL. */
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
    nccl_comm handle;   /* NULL once it is being aborted. */
    muster_error fault; /* What NCCL or the device did wrong first. */
    /* Each follows a call on its stream. Those from `ended` to `queued` are yet to come. */
    cuda_event events[LIMIT_NCCL_CALLS];
    uint64_t queued;
    uint64_t ended;
    struct stopwatch stalled; /* Since a call last ended, or the first was queued. */
    int64_t timeout_ms;       /* That of the latest call. */
};

/* Every failure of these sticks to the communicator. */
muster_status nccl_watchdog_start(struct nccl_watchdog *self, const struct nccl_id *id,
                                  int64_t timeout_ms, muster_error *error);
muster_status nccl_watchdog_run(struct nccl_watchdog *self, const struct device_call *call,
                                muster_error *error);
/* A collective. */
muster_status nccl_watchdog_wait(struct nccl_watchdog *self, muster_error *error);

/* False if the thread is stuck within NCCL. It then needs this and its device for ever. */
bool nccl_watchdog_fini(struct nccl_watchdog *self);
