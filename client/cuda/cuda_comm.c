#include "client/cuda/cuda_comm.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/comm/comm.h"
#include "client/cuda/device.h"
#include "client/cuda/nccl_attachment.h"
#include "client/cuda_loader/driver.h"
#include "client/cuda_loader/nccl.h"
#include "client/mesh/mesh.h"
#include "client/node/node.h"
#include "common/base/limits.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/config/settings.h"

enum {
    SETUP_PROTOCOL = 1,
    SETUP_PROTOCOL_WITH_PLUGIN = 2, /* The members go on to attach a network for NCCL. */
    DEFAULT_CHUNK_BYTES = 4 * MIB
};

/* What every member tells all the others in an allgather, so that they fail together if one is not
 * ready or they disagree. It is a wire format. */
struct member_setup {
    int32_t protocol;
    int32_t status; /* The outcome of this member's own preparations. */
    int32_t uses_nccl;
    int32_t nccl_release;
    int64_t chunk_bytes;
    struct nccl_id id; /* Only rank 0's id is used. */
    char message[360];
};

static muster_status check_option(const char *name, int64_t value, int64_t most,
                                  muster_error *error)
{
    return value >= 0 && value <= most
               ? MUSTER_OK
               : error_set(error, MUSTER_INVALID_ARGUMENT,
                           "options.%s is %" PRId64 ": expected 0 to %" PRId64, name, value, most);
}

static muster_status read_options(const muster_node *node, const muster_cuda_options *stated,
                                  muster_cuda_options *out, muster_error *error)
{
    const muster_status status =
        options_copy(out, sizeof *out, stated, "muster_cuda_options", error);
    if (status != MUSTER_OK)
        return status;
    if (check_option("implementation", out->implementation, MUSTER_CUDA_NCCL, error) != MUSTER_OK ||
        check_option("chunk_bytes", out->chunk_bytes, LIMIT_STAGED_CHUNK_BYTES, error) !=
            MUSTER_OK ||
        check_option("init_timeout_ms", out->init_timeout_ms, LIMIT_DURATION_MS, error) !=
            MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (out->implementation == 0)
        out->implementation = settings_number(&node->settings, SETTING_CUDA_IMPLEMENTATION);
    if (out->nccl_path == NULL || out->nccl_path[0] == '\0')
        out->nccl_path = settings_text(&node->settings, SETTING_NCCL_PATH);
    if (out->chunk_bytes == 0)
        out->chunk_bytes = DEFAULT_CHUNK_BYTES;
    if (out->init_timeout_ms == 0)
        out->init_timeout_ms = settings_number(&node->settings, SETTING_JOIN_TIMEOUT);
    return MUSTER_OK;
}

static muster_status prepare(muster_cuda *cuda, int32_t device, const muster_cuda_options *options,
                             struct member_setup *member_setup, muster_error *error)
{
    struct nccl *nccl = &cuda->watchdog.nccl;
    member_setup->uses_nccl = cuda->uses_nccl = options->implementation == MUSTER_CUDA_NCCL;
    if (cuda->uses_nccl && cuda->device.comm->node->transport != MUSTER_TRANSPORT_PLAINTEXT)
        member_setup->protocol = SETUP_PROTOCOL_WITH_PLUGIN;
    member_setup->chunk_bytes = options->chunk_bytes;
    cuda->staging.chunk_bytes = (size_t)options->chunk_bytes;
    muster_status status = driver_open(&cuda->device.driver, device, error);
    if (status == MUSTER_OK && cuda->uses_nccl)
        status = nccl_load(nccl, options->nccl_path, error);
    member_setup->nccl_release = nccl->release;
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (status == MUSTER_OK && cuda->uses_nccl && blocking != NULL &&
        strtol(blocking, NULL, 0) != 0)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "NCCL_COMM_BLOCKING is set, which would let NCCL hang; unset it");
    if (status != MUSTER_OK || !cuda->uses_nccl || mesh_rank(cuda->device.comm->mesh) != 0)
        return status;
    return nccl_check(nccl, nccl->make_id(&member_setup->id), "make NCCL's id", error);
}

#define DISAGREE(error, rank, format, ...)                                                         \
    error_blame(error, MUSTER_INVALID_ARGUMENT, MUSTER_REASON_MISMATCH, rank,                      \
                "ranks disagree on " format, __VA_ARGS__)

static muster_status compare(const struct member_setup *first, const struct member_setup *other,
                             int32_t rank, muster_error *error)
{
    if (first->uses_nccl != other->uses_nccl)
        return DISAGREE(error, rank, "the implementation: rank 0 has %s, rank %d has %s",
                        implementation_name(first->uses_nccl), rank,
                        implementation_name(other->uses_nccl));
    if (first->protocol != other->protocol)
        return DISAGREE(error, rank, "the protocol: rank 0 has %d, rank %d has %d", first->protocol,
                        rank, other->protocol);
    if (first->chunk_bytes != other->chunk_bytes)
        return DISAGREE(error, rank, "chunk_bytes: rank 0 has %" PRId64 ", rank %d has %" PRId64,
                        first->chunk_bytes, rank, other->chunk_bytes);
    if (first->nccl_release != other->nccl_release)
        return DISAGREE(error, rank, "NCCL's release: rank 0 has %d.%d.%d, rank %d has %d.%d.%d",
                        NCCL_RELEASE_PARTS(first->nccl_release), rank,
                        NCCL_RELEASE_PARTS(other->nccl_release));
    return MUSTER_OK;
}

static muster_status check_setups(const struct mesh *mesh, const struct member_setup *setups,
                                  muster_error *error)
{
    for (int32_t i = 0; i < mesh_size(mesh); i++) {
        const int32_t rank = (mesh_rank(mesh) + i) % mesh_size(mesh);
        const struct member_setup *member_setup = &setups[rank];
        if (member_setup->status != MUSTER_OK)
            return error_blame(error, member_setup->status, MUSTER_REASON_NONE, rank,
                               "on rank %d: %.*s", rank, (int)sizeof member_setup->message,
                               member_setup->message);
    }
    muster_status status = MUSTER_OK;
    for (int32_t rank = 1; status == MUSTER_OK && rank < mesh_size(mesh); rank++)
        status = compare(&setups[0], &setups[rank], rank, error);
    return status;
}

static muster_status form(muster_cuda *cuda, int32_t device, const muster_cuda_options *stated,
                          struct member_setup *setups, muster_error *error)
{
    muster_comm *comm = cuda->device.comm;
    struct member_setup *own = &setups[mesh_rank(comm->mesh)];
    muster_cuda_options options;
    muster_error problem;
    own->protocol = SETUP_PROTOCOL;
    own->status = read_options(comm->node, stated, &options, &problem);
    if (own->status == MUSTER_OK)
        own->status = prepare(cuda, device, &options, own, &problem);
    if (own->status != MUSTER_OK)
        TEXT_COPY(own->message, problem.message);
    muster_status status = muster_allgather(comm, setups, setups, sizeof *own, MUSTER_U8, error);
    if (status == MUSTER_OK)
        status = check_setups(comm->mesh, setups, error);
    if (status == MUSTER_OK && own->protocol == SETUP_PROTOCOL_WITH_PLUGIN)
        status = nccl_attach(comm, true, &cuda->attachment, error);
    if (status != MUSTER_OK || !cuda->uses_nccl)
        return status;
    if (driver_enter(&cuda->device.driver, &problem) != MUSTER_OK)
        return device_report_failure(&cuda->device, &problem, error);
    const int32_t network = cuda->attachment != NULL ? nccl_attachment_number(cuda->attachment) : 0;
    status = nccl_watchdog_start(&cuda->watchdog, &setups[0].id, network, options.init_timeout_ms,
                                 error);
    driver_leave(&cuda->device.driver);
    return status;
}

muster_status muster_cuda_new(muster_comm *comm, int32_t device, const muster_cuda_options *options,
                              muster_cuda **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (comm == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "use a GPU: an argument is NULL");
    muster_status status = node_check_fork(comm->node, error);
    if (status != MUSTER_OK)
        return status;
    muster_cuda *cuda = calloc(1, sizeof *cuda);
    struct member_setup *setups = calloc(comm->topology.size, sizeof *setups);
    if (cuda != NULL) {
        cuda->device.comm = comm;
        cuda->staging.device = cuda->watchdog.device = &cuda->device;
    }
    if (cuda == NULL || setups == NULL) {
        comm_report_own_failure(comm, "it has no memory for a CUDA communicator");
        status = error_no_memory(error);
    } else {
        status = form(cuda, device, options, setups, error);
    }
    free(setups);
    if (status == MUSTER_OK) {
        *out = cuda;
        return MUSTER_OK;
    }
    muster_cuda_free(cuda);
    return error_wrap(error, status, "use a GPU in group \"%s\"", mesh_key(comm->mesh));
}

void muster_cuda_free(muster_cuda *cuda)
{
    if (cuda == NULL || node_check_fork(cuda->device.comm->node, NULL) != MUSTER_OK)
        return;
    struct driver *driver = &cuda->device.driver;
    const bool has_context = driver->context != NULL && driver_enter(driver, NULL) == MUSTER_OK;
    const bool has_stopped = nccl_watchdog_fini(&cuda->watchdog);
    if (has_context && has_stopped) {
        staging_wait(&cuda->staging, NULL);
        staging_fini(&cuda->staging);
    }
    if (has_context)
        driver_leave(driver);
    muster_nccl_detach(cuda->attachment);
    if (!has_stopped)
        return;
    driver_close(driver);
    free(cuda);
}
