#include "client/cuda/nccl_watchdog.h"

#include <time.h>

#include "client/comm/comm.h"
#include "client/cuda_loader/driver.h"
#include "client/cuda_loader/plugin_interface.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_failure.h"
#include "common/base/clock.h"
#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    WATCH_MS = 10,
    /* How long to wait for a verdict, since NCCL may notice a death before the scheduler has named
     * the rank. */
    VERDICT_MS = 500,
    /* How long to wait for the thread. NCCL's shutdown waits for the ranks of its host, and one of
     * them may be frozen. */
    LAST_WAIT_S = 10
};

/* The caller must hold the mutex. */
static bool is_healthy(const struct nccl_watchdog *self)
{
    return self->handle != NULL && self->fault.status == MUSTER_OK;
}

/* Keeps the first error. The caller must hold the mutex once the thread runs. */
static void note_result(struct nccl_watchdog *self, unsigned result, const char *what)
{
    if (self->fault.status == MUSTER_OK)
        nccl_check(&self->nccl, result, what, &self->fault);
}

/* Returns whether NCCL is done with the last thing that it was asked. The events are checked before
 * NCCL's state, because a call that has failed ends too, and its error is there by then. The caller
 * must hold the mutex. */
static bool poll_nccl(struct nccl_watchdog *self)
{
    const bool is_held = self->device->comm->node->shared.is_job_suspended;
    for (bool is_over = true; is_over && is_healthy(self) && self->ended < self->queued;) {
        device_query_event(self->device, self->events[self->ended % LIMIT_NCCL_CALLS], &is_over,
                           &self->fault);
        self->ended += is_over;
        if (is_over)
            self->stalled = stopwatch_start(clock_now_ns());
        else if (is_healthy(self) &&
                 stopwatch_read_ns(&self->stalled, clock_now_ns(), is_held) / 1000000 >=
                     self->timeout_ms)
            error_blame(&self->fault, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                        "no NCCL call has ended for %s: some rank has not made it, or has made "
                        "another",
                        text_duration(self->timeout_ms).text);
    }
    unsigned state = NCCL_IN_PROGRESS;
    if (is_healthy(self))
        note_result(self, self->nccl.get_state(self->handle, &state), "ask NCCL for its state");
    note_result(self, state, "NCCL failed");
    return is_healthy(self) && state == 0;
}

static void report_fault(struct nccl_watchdog *self, muster_error fault)
{
    struct mesh *mesh = self->device->comm->mesh;
    const int64_t end_ms = clock_now_ms() + (fault.reason == MUSTER_REASON_NONE ? VERDICT_MS : 0);
    while (!mesh_has_failed(mesh) && clock_now_ms() < end_ms)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    if (mesh_has_failed(mesh))
        return;
    if (fault.reason == MUSTER_REASON_TIMEOUT) {
        error_prepend(&fault, "on rank %d (node %s)", mesh_rank(mesh), mesh_node(mesh)->id);
        mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &fault);
    } else {
        comm_report_own_failure(self->device->comm, fault.message);
    }
    mesh_await_reported_failure(mesh);
}

static void *watch(void *context)
{
    struct nccl_watchdog *self = context;
    const struct mesh *mesh = self->device->comm->mesh;
    pthread_mutex_lock(&self->mutex);
    const bool has_context = driver_enter(&self->device->driver, &self->fault) == MUSTER_OK;
    /* In the default mode, querying an event would spoil a graph that another thread is
     * capturing. */
    self->device->driver.swap_capture_mode(&(unsigned){DRIVER_CAPTURE_RELAXED});
    while (!self->is_ending && !mesh_has_failed(mesh) && (poll_nccl(self), is_healthy(self)))
        thread_condition_wait(&self->changed, &self->mutex, clock_now_ms() + WATCH_MS);
    const muster_error fault = self->fault;
    const bool is_clean_exit = self->is_finalized && is_healthy(self);
    nccl_comm handle = self->handle;
    self->handle = NULL;
    pthread_mutex_unlock(&self->mutex);

    /* Fail Muster's communicator first. The abort releases the streams with stale data, and no
     * caller may take that for success. */
    if (fault.status != MUSTER_OK)
        report_fault(self, fault);
    if (handle != NULL)
        (is_clean_exit ? self->nccl.destroy : self->nccl.abort)(handle);
    if (has_context)
        driver_leave(&self->device->driver);
    return NULL;
}

struct goal {
    struct nccl_watchdog *self;
    uint64_t most_queued;
};

/* Says whether NCCL is idle with at most `most_queued` calls pending. After a fault it always says
 * no, and the wait ends when the watchdog fails the communicator. */
static muster_status probe(void *context, bool *is_over, muster_error *error UNUSED)
{
    const struct goal *goal = context;
    struct nccl_watchdog *self = goal->self;
    pthread_mutex_lock(&self->mutex);
    *is_over = poll_nccl(self) && self->queued - self->ended <= goal->most_queued;
    pthread_mutex_unlock(&self->mutex);
    return MUSTER_OK;
}

static muster_status await_nccl(struct nccl_watchdog *self, const char *what, int64_t timeout_ms,
                                muster_error *error)
{
    const struct device_wait wait = {.probe = probe,
                                     .context = &(struct goal){self, UINT64_MAX},
                                     .timeout_ms = timeout_ms,
                                     .what = what};
    return device_await(self->device, &wait, error);
}

/* Waits until at most `most_queued` calls are pending. The timeout is in effect unlimited, because
 * the watchdog times each call. */
static muster_status await_calls(struct nccl_watchdog *self, uint64_t most_queued,
                                 muster_error *error)
{
    const struct device_wait wait = {.probe = probe,
                                     .context = &(struct goal){self, most_queued},
                                     .timeout_ms = LIMIT_DURATION_MS,
                                     .what = "NCCL's calls"};
    return device_await(self->device, &wait, error);
}

muster_status nccl_watchdog_start(struct nccl_watchdog *self, const struct nccl_id *id,
                                  int32_t network, int64_t timeout_ms, muster_error *error)
{
    const struct mesh *mesh = self->device->comm->mesh;
    struct nccl_config config = NCCL_CONFIG(0);
    if (network != 0) {
        config.network = PLUGIN_NETWORK_NAME;
        config.traffic_class = network;
    }
    muster_error cause;
    note_result(self,
                self->nccl.init(&self->handle, mesh_size(mesh), *id, mesh_rank(mesh), &config),
                "start NCCL");
    pthread_mutex_init(&self->mutex, NULL);
    thread_condition_init(&self->changed);
    self->has_thread = thread_start(&self->thread, "muster-nccl", watch, self, &cause) == MUSTER_OK;
    if (self->has_thread)
        return await_nccl(self, "NCCL's start, for which see NCCL_DEBUG=INFO,", timeout_ms, error);
    if (self->handle != NULL)
        self->nccl.abort(self->handle);
    return device_report_failure(self->device, &cause, error);
}

static unsigned launch(const struct nccl_watchdog *self, const struct device_call *call)
{
    const struct nccl *nccl = &self->nccl;
    const muster_collective *c = &call->collective;
    const size_t bytes = c->count * call->element_bytes;
    switch (c->operation) {
    case MUSTER_ALLREDUCE:
        return nccl->allreduce(c->in, c->out, c->count, nccl_type(c->dtype), nccl_reduction(c->op),
                               self->handle, call->stream);
    case MUSTER_REDUCE_SCATTER:
        return nccl->reduce_scatter(c->in, c->out, c->count, nccl_type(c->dtype),
                                    nccl_reduction(c->op), self->handle, call->stream);
    case MUSTER_ALLGATHER:
        return nccl->allgather(c->in, c->out, bytes, nccl_type(MUSTER_U8), self->handle,
                               call->stream);
    default:
        return nccl->broadcast(c->out, c->out, bytes, nccl_type(MUSTER_U8), c->root, self->handle,
                               call->stream);
    }
}

/* Records the CUDA event that follows a call. Recording can block, if the stream has filled up
 * behind a stuck call. So it is done without the mutex, which the watchdog needs in order to
 * abort. */
static muster_status mark_call(struct nccl_watchdog *self, const struct device_call *call,
                               muster_error *error)
{
    const struct driver *driver = &self->device->driver;
    cuda_event *event = &self->events[self->queued % LIMIT_NCCL_CALLS];
    unsigned result = *event == NULL ? driver->make_event(event, DRIVER_EVENT_NO_TIMING) : 0;
    if (result == 0)
        result = driver->record_event(*event, call->stream);
    pthread_mutex_lock(&self->mutex);
    if (self->ended == self->queued)
        self->stalled = stopwatch_start(clock_now_ns());
    self->timeout_ms = call->collective.timeout_ms != 0 ? call->collective.timeout_ms
                                                        : self->device->comm->op_timeout_ms;
    self->queued += result == 0;
    pthread_mutex_unlock(&self->mutex);
    muster_error cause;
    return driver_check(driver, result, "mark the stream", &cause) == MUSTER_OK
               ? MUSTER_OK
               : device_report_failure(self->device, &cause, error);
}

static void hash_call(struct nccl_watchdog *self, const muster_collective *call)
{
    const bool reduces =
        call->operation == MUSTER_ALLREDUCE || call->operation == MUSTER_REDUCE_SCATTER;
    const uint64_t words[] = {(uint64_t)call->operation, (uint64_t)call->dtype, call->count,
                              reduces ? (uint64_t)call->op : 0,
                              call->operation == MUSTER_BROADCAST ? (uint64_t)call->root : 0};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        self->history = (self->history + 1 + words[i]) * 0x9E3779B97F4A7C15;
        self->history ^= self->history >> 32;
    }
}

muster_status nccl_watchdog_run(struct nccl_watchdog *self, const struct device_call *call,
                                muster_error *error)
{
    hash_call(self, &call->collective);
    muster_status status = device_check_comm(self->device, error);
    if (status == MUSTER_OK)
        status = await_calls(self, LIMIT_NCCL_CALLS - 1, error);
    if (status != MUSTER_OK)
        return status;
    pthread_mutex_lock(&self->mutex);
    if (is_healthy(self))
        note_result(self, launch(self, call), "NCCL refused a call");
    pthread_mutex_unlock(&self->mutex);
    /* The call is not on the stream until NCCL has finished launching it. */
    status = await_nccl(self, "NCCL's launch", self->device->comm->op_timeout_ms, error);
    return status == MUSTER_OK ? mark_call(self, call, error) : status;
}

/* When one rank aborts, the other ranks' calls end too, but with stale data. So a call has
 * succeeded only once every rank has confirmed, in the allreduce here, that its own calls have
 * ended. */
muster_status nccl_watchdog_wait(struct nccl_watchdog *self, muster_error *error)
{
    struct mesh *mesh = self->device->comm->mesh;
    uint64_t bounds[] = {self->history, ~self->history};
    muster_status status = await_calls(self, 0, error);
    if (status == MUSTER_OK)
        status = device_check_comm(self->device, error);
    if (status == MUSTER_OK)
        status = muster_allreduce(self->device->comm, bounds, bounds, COUNT_OF(bounds), MUSTER_U64,
                                  MUSTER_MAX, error);
    if (status != MUSTER_OK || bounds[0] == ~bounds[1])
        return status;
    muster_error cause;
    error_blame(&cause, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, -1,
                "ranks disagree on an NCCL call since the last wait; run them staged to see how");
    mesh_report_failure(mesh, FAILURE_FOUND_HERE, NULL, &cause);
    return device_check_comm(self->device, error);
}

/* Lets NCCL finish cleanly. A call can have ended here while NCCL is still sending its last bytes,
 * which an abort would drop. */
static bool finalize(struct nccl_watchdog *self)
{
    if (mesh_has_failed(self->device->comm->mesh) || await_calls(self, 0, NULL) != MUSTER_OK)
        return false;
    pthread_mutex_lock(&self->mutex);
    if (is_healthy(self))
        note_result(self, self->nccl.finalize(self->handle), "finish with NCCL");
    pthread_mutex_unlock(&self->mutex);
    return await_nccl(self, "NCCL's finish", self->device->comm->op_timeout_ms, NULL) == MUSTER_OK;
}

bool nccl_watchdog_fini(struct nccl_watchdog *self)
{
    if (!self->has_thread)
        return true;
    const bool is_finalized = finalize(self);
    pthread_mutex_lock(&self->mutex);
    self->is_finalized = is_finalized;
    self->is_ending = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->mutex);
    if (pthread_timedjoin_np(self->thread, NULL, &(struct timespec){time(NULL) + LAST_WAIT_S}) !=
        0) {
        pthread_detach(self->thread);
        return false;
    }
    for (size_t i = 0; i < LIMIT_NCCL_CALLS && self->events[i] != NULL; i++)
        self->device->driver.destroy_event(self->events[i]);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->mutex);
    return true;
}
