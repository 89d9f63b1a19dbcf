#include "client/cuda/nccl_attachment.h"

#include <assert.h>
#include <muster/kv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/comm/comm.h"
#include "client/cuda_loader/library.h"
#include "client/cuda_loader/nccl_key.h"
#include "client/cuda_loader/plugin_interface.h"
#include "client/multiplexer/multiplexer.h"
#include "common/base/descriptor.h"
#include "common/base/random.h"
#include "common/base/text.h"

#define QUOTED(name) #name
#define NAME_OF(macro) QUOTED(macro)

struct muster_nccl_attachment {
    const struct plugin_interface *plugin;
    int32_t number;
    uint32_t fork_count;
};

/* What every member tells all the others, so that they fail together. It is a wire format. */
struct member_report {
    uint64_t process_id;
    int32_t status;
    int32_t takes_key;
    char message[368];
};

static const struct multiplexer_calls calls = {multiplexer_open,  multiplexer_accept,
                                               multiplexer_start, multiplexer_test,
                                               multiplexer_close, multiplexer_free};

/* NCCL reads its variables itself, and a library must not change them under its program. So this
 * loads the very file that NCCL will load, and refuses settings with which NCCL would not use it.
 */
static muster_status load_plugin(bool is_reserved, const struct plugin_interface **out,
                                 muster_error *error)
{
    const char *network = getenv("NCCL_NET");
    const char *path = getenv("NCCL_NET_PLUGIN");
    /* A reserved network's communicator names the plug-in in its own configuration. */
    if (path == NULL ||
        (network != NULL ? strcasecmp(network, PLUGIN_NETWORK_NAME) != 0 : !is_reserved))
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "NCCL would not use Muster's links. Use `muster run`; or set "
                         "NCCL_NET=" PLUGIN_NETWORK_NAME
                         ", and NCCL_NET_PLUGIN to the path of " PLUGIN_FILE_NAME);
    static const struct symbol getter = {NAME_OF(PLUGIN_INTERFACE_SYMBOL), 0};
    plugin_interface_getter *get;
    if (library_load(path, &getter, 1, &get, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_FAILED_PRECONDITION,
                          "NCCL_NET_PLUGIN must be the path of this release's " PLUGIN_FILE_NAME);
    *out = get();
    return MUSTER_OK;
}

static void prepare(muster_nccl_attachment *self, bool is_reserved, struct member_report *own)
{
    muster_error problem;
    own->status = load_plugin(is_reserved, &self->plugin, &problem);
    if (own->status == MUSTER_OK && (own->process_id = self->plugin->process_id()) == 0)
        own->status = error_set(&problem, MUSTER_INTERNAL, "the system gave no random bytes");
    if (own->status != MUSTER_OK)
        TEXT_COPY(own->message, problem.message);
    else /* Once NCCL is starting, its sockets are open, and a key would come too late. */
        own->takes_key = !self->plugin->is_joining() && nccl_key_is_usable();
}

static muster_status exchange_ids(muster_comm *comm, const struct member_report *own,
                                  struct member_report *reports, uint64_t *process_ids,
                                  muster_error *error)
{
    const int32_t size = mesh_size(comm->mesh);
    const muster_status status =
        muster_allgather(comm, own, reports, sizeof *own, MUSTER_U8, error);
    for (int32_t rank = 0; status == MUSTER_OK && rank < size; rank++) {
        process_ids[rank] = reports[rank].process_id;
        if (reports[rank].status != MUSTER_OK)
            return error_blame(error, reports[rank].status, MUSTER_REASON_NONE, rank,
                               "on rank %d: %.*s", rank, (int)sizeof own->message,
                               reports[rank].message);
    }
    return status;
}

/* NCCL has one key for a whole process, so all groups of a job must share it. The first member to
 * need one puts it in the job's store. */
static muster_status share_key(muster_comm *comm, const struct member_report *reports,
                               muster_error *error)
{
    for (int32_t rank = 0; rank < mesh_size(comm->mesh); rank++) {
        if (!reports[rank].takes_key || muster_node_job(comm->node)[0] == '\0')
            return MUSTER_OK;
    }
    char key[TOKEN_DIGITS + 1];
    muster_value *shared = NULL;
    if (!random_hex(key, TOKEN_DIGITS))
        return error_set(error, MUSTER_INTERNAL, "the system gave no random bytes");
    muster_status status = muster_kv_compare_and_set(comm->node, "muster/nccl/key", NULL, 0, key,
                                                     TOKEN_DIGITS, NULL, &shared, error);
    if (status == MUSTER_OK)
        status = nccl_key_set(shared != NULL ? shared->data : key, error);
    muster_value_free(shared);
    return status;
}

/* The network gets a communicator of its own, because NCCL may outlive the program's. */
static muster_status form_network(muster_comm *comm, muster_nccl_attachment *self,
                                  struct member_report *reports, struct plugin_network *network,
                                  muster_error *error)
{
    struct member_report own = {0};
    muster_comm *copy;
    prepare(self, network->is_reserved, &own);
    muster_status status = exchange_ids(comm, &own, reports, network->process_ids, error);
    if (status == MUSTER_OK)
        status = share_key(comm, reports, error);
    if (status == MUSTER_OK)
        status = muster_comm_split(comm, 0, 0, NULL, &copy, error);
    if (status == MUSTER_OK)
        status = multiplexer_new(copy, &network->multiplexer, error);
    assert(status != MUSTER_OK || self->plugin != NULL);
    if (status == MUSTER_OK && (self->number = self->plugin->attach(network)) == 0)
        status = error_no_memory(error);
    return status;
}

muster_status nccl_attach(muster_comm *comm, bool is_reserved, muster_nccl_attachment **out,
                          muster_error *error)
{
    const size_t size = comm->topology.size;
    muster_nccl_attachment *self = calloc(1, sizeof *self);
    struct member_report *reports = calloc(size, sizeof *reports);
    struct plugin_network network = {.calls = &calls,
                                     .size = (int32_t)size,
                                     .process_ids = calloc(size, sizeof(uint64_t)),
                                     .accept_timeout_ms = comm->op_timeout_ms,
                                     .is_reserved = is_reserved};
    muster_status status;
    if (self != NULL && reports != NULL && network.process_ids != NULL) {
        self->fork_count = descriptor_fork_count();
        status = form_network(comm, self, reports, &network, error);
    } else {
        comm_report_own_failure(comm, "it ran out of memory");
        status = error_no_memory(error);
    }
    free(reports);
    if (status == MUSTER_OK) {
        *out = self;
        return MUSTER_OK;
    }
    multiplexer_free(network.multiplexer);
    free(network.process_ids);
    free(self);
    return error_wrap(error, status, "carry NCCL's traffic in group \"%s\"", mesh_key(comm->mesh));
}

int32_t nccl_attachment_number(const muster_nccl_attachment *attachment)
{
    return attachment->number;
}

muster_status muster_nccl_attach(muster_comm *comm, muster_nccl_attachment **out,
                                 muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (comm == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "carry NCCL's traffic: an argument is NULL");
    return nccl_attach(comm, false, out, error);
}

void muster_nccl_detach(muster_nccl_attachment *attachment)
{
    if (attachment == NULL || attachment->fork_count != descriptor_fork_count())
        return;
    attachment->plugin->detach(attachment->number);
    free(attachment);
}
