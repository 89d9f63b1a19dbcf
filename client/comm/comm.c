/* Making, failing and freeing communicators. */
#include "client/comm/comm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/comm/hosts.h"
#include "client/comm/queue.h"
#include "client/node/options.h"
#include "common/base/parse.h"
#include "common/base/text.h"

/* Waking a sleeper takes tens of microseconds, so a wait that long is better spent awake. */
enum {
    SPIN_NS = 20000,
    YIELD_NS = 1000000,
    CROWDED_YIELD_NS = 200000
};

static struct link *link_to(void *mesh, uint32_t rank)
{
    return mesh_link(mesh, rank);
}

static muster_status read_options(muster_comm *comm, const muster_comm_options *stated,
                                  muster_error *error)
{
    muster_comm_options options;
    const muster_status status =
        options_copy(&options, sizeof options, stated, "muster_comm_options", error);
    if (status != MUSTER_OK)
        return status;
    if (options.op_timeout_ms < 0 || options.op_timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.op_timeout_ms is %" PRId64 ": expected 1 to a year",
                         options.op_timeout_ms);
    comm->op_timeout_ms = options.op_timeout_ms != 0
                              ? options.op_timeout_ms
                              : settings_number(&comm->node->settings, SETTING_OP_TIMEOUT);

    int index = -1;
    if (options.algorithm != NULL && options.algorithm[0] != '\0' &&
        parse_choice(options.algorithm, method_names, &index, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "options.algorithm is \"%.40s\"",
                          options.algorithm);
    const enum method forced = comm->topology.forced = (enum method)(index + 1);
    comm->topology.is_reproducible = options.reproducible != 0;
    for (muster_operation operation = 1;
         comm->topology.is_reproducible && operation < OPERATION_END; operation++) {
        if (forced != METHOD_ANY && selection_find(operation, forced) != NULL &&
            !selection_keeps_order(operation, forced))
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "options.algorithm is \"%s\", but %s by that reduces in another order "
                             "than options.reproducible fixes",
                             method_name(forced), operation_name(operation));
    }
    return MUSTER_OK;
}

/* Spinning on a core that a peer needs delays the very message that we wait for. Under a quota even
 * yielding costs, since the whole container is frozen once its time is spent. */
static void choose_waiting(muster_comm *comm)
{
    if (comm->mesh->local_count > comm->node->quota_cores)
        return;
    comm->spin_ns = comm->node->is_crowded ? 0 : SPIN_NS;
    comm->yield_ns = comm->node->is_crowded ? CROWDED_YIELD_NS : YIELD_NS;
}

static bool set_up(muster_comm *comm)
{
    struct mesh *mesh = comm->mesh;
    if (!hosts_init(&comm->hosts, mesh))
        return false;
    comm->topology.size = (uint32_t)mesh->size;
    comm->topology.islands = comm->node->transport == MUSTER_TRANSPORT_AUTO
                                 ? comm->hosts.leaders.size
                                 : comm->topology.size;
    comm->runner.executor.link_to = link_to;
    comm->runner.executor.context = mesh;
    choose_waiting(comm);
    for (int32_t rank = 0; mesh->size > 1 && rank < mesh->size && !comm->has_failed; rank++) {
        const struct peer *peer = &mesh->peers[rank];
        comm->has_failed = peer->address[0] == '\0' || peer->fingerprint[0] == '\0';
        if (comm->has_failed)
            error_blame(&comm->failure, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_LINK_FAILED, rank,
                        "rank %d (node %s) is control-only: it registered no peer address and key",
                        rank, peer->node_id);
    }
    return true;
}

static muster_status comm_new(muster_node *node, const char *key, int32_t size,
                              const muster_comm_options *options, muster_comm **out,
                              muster_error *error)
{
    if (node == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is NULL",
                         node == NULL ? "the node" : "out");
    muster_comm *comm = calloc(1, sizeof *comm);
    if (comm == NULL)
        return error_no_memory(error);
    comm->node = node;

    muster_status status = node_check_fork(node, error);
    if (status == MUSTER_OK)
        status = read_options(comm, options, error);
    if (status == MUSTER_OK)
        status = mesh_new(node, key, size, &comm->mesh, error);
    if (status == MUSTER_OK && !set_up(comm))
        status = error_no_memory(error);
    if (status != MUSTER_OK) {
        mesh_free(comm->mesh);
        free(comm);
        return status;
    }
    *out = comm;
    return MUSTER_OK;
}

muster_status muster_comm_world(muster_node *node, const muster_comm_options *options,
                                muster_comm **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    const muster_status status = comm_new(node, WORLD_KEY, 0, options, out, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "form the world");
}

muster_status muster_comm_group(muster_node *node, const char *key, int32_t size,
                                const muster_comm_options *options, muster_comm **out,
                                muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (key == NULL || key[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "form a group: the key is empty");
    muster_status status = text_check_name("the key", key, LIMIT_NAME_BYTES, error);
    if (status == MUSTER_OK && size < 1)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "size is %d, but a group has at least one member", size);
    if (status == MUSTER_OK)
        status = comm_new(node, key, size, options, out, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "form group \"%.128s\"", key);
}

int32_t muster_comm_rank(const muster_comm *comm)
{
    return comm != NULL ? comm->mesh->rank : -1;
}

int32_t muster_comm_size(const muster_comm *comm)
{
    return comm != NULL ? comm->mesh->size : -1;
}

muster_status muster_comm_add_reduction(muster_comm *comm, const muster_reduction *stated,
                                        muster_op *out, muster_error *error)
{
    if (comm == NULL || stated == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "add a reduction: an argument is NULL");
    muster_reduction reduction;
    const muster_status status =
        options_copy(&reduction, sizeof reduction, stated, "muster_reduction", error);
    if (status != MUSTER_OK)
        return status;
    if (reduction.combine == NULL || reduction.element_bytes == 0 ||
        reduction.element_bytes > LIMIT_ELEMENT_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "add a reduction: it needs a function, and element_bytes from 1 to %d",
                         LIMIT_ELEMENT_BYTES);
    if (comm->reduction_count == LIMIT_REDUCTIONS)
        return error_set(error, MUSTER_RESOURCE_EXHAUSTED,
                         "add a reduction: the communicator has the limit of %d", LIMIT_REDUCTIONS);
    comm->reductions[comm->reduction_count] = reduction;
    *out = FIRST_OWN_REDUCTION + (muster_op)comm->reduction_count++;
    return MUSTER_OK;
}

muster_status comm_name_call(const muster_comm *comm, muster_operation operation, uint64_t sequence,
                             muster_status status, muster_error *error)
{
    const char *name = operation_name(operation);
    if (status != MUSTER_OK)
        error_prepend(error, "%s #%" PRIu64 " in group \"%s\"", name[0] != '\0' ? name : "call",
                      sequence, comm->mesh->key);
    return status;
}

void comm_give_up(muster_comm *comm, const char *why)
{
    muster_error error;
    error_blame(&error, MUSTER_ABORTED, MUSTER_REASON_PEER_ABORTED, comm->mesh->rank, "%s", why);
    mesh_complain(comm->mesh, COMPLAINT_FOUND, &error);
}

void muster_comm_abort(muster_comm *comm, const char *message)
{
    if (comm != NULL && node_check_fork(comm->node, NULL) == MUSTER_OK)
        comm_give_up(comm, message != NULL ? message : "");
}

/* Without waiting. A peer that misses it hears the cause from the scheduler instead. */
static void send_notice(muster_comm *comm, uint8_t kind, const muster_error *error)
{
    const struct mesh *mesh = comm->mesh;
    const struct notice notice = notice_of_error(error);
    const struct header header = {.operation = kind, .length = sizeof notice};
    for (uint32_t rank = 0; mesh->size > 1 && rank < (uint32_t)mesh->size; rank++) {
        struct link *link = mesh->peers[rank].link;
        if (link != NULL && !executor_is_mid_message(&comm->runner.executor, rank))
            link->ops->send(link, &header, sizeof header, &notice, sizeof notice);
    }
}

/* Some failures are news only to this node: to the others, it has simply gone. */
static bool concerns_peers(const muster_error *error)
{
    return error->reason != MUSTER_REASON_NONE && error->reason != MUSTER_REASON_EVICTED &&
           error->reason != MUSTER_REASON_SCHEDULER_LOST;
}

muster_status comm_fail(muster_comm *comm)
{
    if (!comm->has_failed)
        comm->failure = comm->mesh->failure;
    comm->has_failed = true;
    if (concerns_peers(&comm->mesh->failure))
        send_notice(comm, HEADER_FAILURE, &comm->mesh->failure);
    mesh_close_links(comm->mesh);
    return comm->failure.status;
}

void muster_comm_free(muster_comm *comm)
{
    if (comm == NULL || node_check_fork(comm->node, NULL) != MUSTER_OK)
        return;
    queue_free(comm->queue);
    mesh_settle(comm->mesh);
    if (comm->mesh->has_failed) {
        comm_fail(comm);
    } else {
        muster_error goodbye;
        error_blame(
            &goodbye, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, comm->mesh->rank,
            "rank %d (node %s) has finished with the communicator: it freed it after %" PRIu64
            " calls",
            comm->mesh->rank, comm->node->id, comm->history.sequence);
        send_notice(comm, HEADER_GOODBYE, &goodbye);
    }
    runner_fini(&comm->runner);
    free(comm->layout.starts);
    mesh_free(comm->mesh);
    free(comm);
}
