#include "client/comm/form.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/algorithms/selection.h"
#include "client/comm/comm.h"
#include "client/comm/hosts.h"
#include "client/comm/member_tree.h"
#include "client/comm/request.h"
#include "client/executor/header.h"
#include "client/link/link.h"
#include "client/mesh/mesh.h"
#include "client/mesh/mesh_form.h"
#include "client/mesh/mesh_links.h"
#include "client/node/lifecycle.h"
#include "client/node/node.h"
#include "common/base/limits.h"
#include "common/base/parse.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/protocol/scheduler/methods.h"

/* Waking a sleeper takes tens of microseconds, so a wait that long is better spent awake. The spin
 * is short because two ranks that are not bound may find themselves on one core. */
enum {
    SHORT_POLLS = 32, /* About a microsecond. */
    SPIN_NS = 3000,
    YIELD_NS = 1000000,
    OVERSUBSCRIBED_YIELD_NS = 200000
};

enum {
    WORLD_ATTEMPTS = 4
};

static struct link *link_to(void *mesh, uint32_t rank)
{
    return mesh_link(mesh_peer(mesh, LANE_COLLECTIVES, rank));
}

static bool recall(void *context, uint64_t sequence, struct waiting_call *call)
{
    const struct history *history = context;
    struct header header;
    sequence = sequence != 0 ? sequence : history->last_made;
    if (!history_recall(history, sequence, &header))
        return false;
    *call = (struct waiting_call){
        .sequence = sequence, .history = header.history, .arguments = header_arguments(&header)};
    return true;
}

static muster_status check_placement(const muster_comm_options *options, muster_error *error)
{
    if (MAX(options->ring_size, options->link_count) > LIMIT_NODE_DEVICES ||
        (options->ring_size > 0 && options->ring_order == NULL) ||
        (options->link_count > 0 && options->links == NULL))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.ring_order and options.links must each hold as many items as "
                         "stated, at most %d",
                         LIMIT_NODE_DEVICES);
    return options->device_type != NULL
               ? text_check_name("options.device_type", options->device_type, LIMIT_NAME_BYTES,
                                 error)
               : MUSTER_OK;
}

static muster_status read_method(const muster_comm_options *options, enum method *out,
                                 muster_error *error)
{
    int index = -1;
    if (options->algorithm != NULL && options->algorithm[0] != '\0' &&
        parse_choice(options->algorithm, method_names, &index, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "options.algorithm is \"%.40s\"",
                          options->algorithm);
    *out = (enum method)(index + 1);
    return MUSTER_OK;
}

muster_status comm_check_options(const muster_comm_options *options, muster_error *error)
{
    enum method forced;
    if (options->op_timeout_ms < 0 || options->op_timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.op_timeout_ms is %" PRId64 ": expected 1 to a year",
                         options->op_timeout_ms);
    if (options->join_timeout_ms < 0 || options->join_timeout_ms > LIMIT_DURATION_MS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.join_timeout_ms is %" PRId64 ": expected 1 to a year",
                         options->join_timeout_ms);
    if (read_method(options, &forced, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    for (muster_operation operation = 1; options->reproducible && operation < OPERATION_END;
         operation++) {
        if (forced != METHOD_ANY && selection_find(operation, forced) != NULL &&
            !selection_keeps_order(operation, forced))
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "options.algorithm is \"%s\", but %s by that reduces in another order "
                             "than options.reproducible fixes",
                             method_name(forced), operation_name(operation));
    }
    return check_placement(options, error);
}

static muster_status read_options(muster_comm *comm, const muster_comm_options *options,
                                  muster_error *error)
{
    const muster_status status = comm_check_options(options, error);
    comm->op_timeout_ms = options->op_timeout_ms != 0
                              ? options->op_timeout_ms
                              : settings_number(&comm->node->settings, SETTING_OP_TIMEOUT);
    comm->topology.is_reproducible = options->reproducible != 0;
    return status == MUSTER_OK ? read_method(options, &comm->topology.forced, error) : status;
}

/* Spinning on a core that a peer needs delays the very message that we wait for. Under a CPU quota
 * even yielding costs, since the whole container is frozen once its time is spent. */
static void choose_waiting(muster_comm *comm)
{
    if (mesh_local_count(comm->mesh) > comm->node->quota_cores)
        return;
    comm->spin_ns = comm->node->shared.is_oversubscribed ? 0 : SPIN_NS;
    comm->runner.short_polls = comm->spin_ns > 0 ? SHORT_POLLS : 0;
    comm->yield_ns = comm->node->shared.is_oversubscribed ? OVERSUBSCRIBED_YIELD_NS : YIELD_NS;
}

static int64_t longest_round_trip_us(void *mesh)
{
    return mesh_longest_round_trip_us(mesh);
}

static bool set_up(muster_comm *comm)
{
    struct mesh *mesh = comm->mesh;
    comm->members_per_task = calloc((size_t)mesh_size(mesh), sizeof *comm->members_per_task);
    if (comm->members_per_task == NULL || !hosts_init(&comm->hosts, mesh))
        return false;
    for (int32_t rank = 0; rank < mesh_size(mesh); rank++)
        comm->members_per_task[mesh_member(mesh, rank)->task]++;
    comm->step = mesh_generation(mesh)->step;
    comm->topology.size = (uint32_t)mesh_size(mesh);
    comm->topology.memory_domains = comm->node->transport == MUSTER_TRANSPORT_AUTO
                                        ? comm->hosts.leaders.size
                                        : comm->topology.size;
    comm->runner.executor.link_to = link_to;
    comm->runner.executor.context = mesh;
    comm->runner.executor.copy_uncached = comm->node->kernels->copy_uncached;
    if (mesh_has_long_transfers(mesh) && comm->topology.memory_domains > 1)
        comm->runner.agreement = (struct depth_agreement){
            .longest_round_trip_us = longest_round_trip_us, .context = mesh};
    choose_waiting(comm);
    for (int32_t rank = 0; mesh_size(mesh) > 1 && rank < mesh_size(mesh) && !comm->has_failed;
         rank++) {
        const struct peer *peer = mesh_member(mesh, rank);
        comm->has_failed = peer->address[0] == '\0' || peer->fingerprint[0] == '\0';
        if (comm->has_failed)
            error_blame(&comm->failure, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_LINK_FAILED, rank,
                        "rank %d (node %s) is control-only: it registered no peer address and key",
                        rank, peer->node_id);
    }
    return true;
}

muster_status comm_new(muster_node *node, const muster_comm *parent, const char *key, int32_t size,
                       const muster_comm_options *options, muster_comm **out, muster_error *error)
{
    if (node == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is NULL",
                         node == NULL ? "the node" : "out");
    muster_comm *comm = calloc(1, sizeof *comm);
    if (comm == NULL || (comm->requests = request_pool_new(comm)) == NULL) {
        free(comm);
        return error_no_memory(error);
    }
    comm->node = node;

    muster_status status = node_check_fork(node, error);
    if (status == MUSTER_OK)
        status = read_options(comm, options, error);
    if (status == MUSTER_OK)
        status = mesh_new(node,
                          &(struct mesh_request){.key = key,
                                                 .size = size,
                                                 .options = options,
                                                 .recall = recall,
                                                 .context = &comm->history,
                                                 .parent = parent != NULL ? parent->mesh : NULL},
                          &comm->mesh, error);
    if (status != MUSTER_OK) {
        request_pool_free(comm->requests);
        free(comm);
        return status;
    }
    if (mesh_needs_member_list(comm->mesh))
        status = comm_learn_members(comm, error);
    if (status == MUSTER_OK && !set_up(comm))
        status = error_no_memory(error);
    if (status != MUSTER_OK) {
        muster_comm_free(comm);
        return status;
    }
    *out = comm;
    return MUSTER_OK;
}

static muster_status form(muster_node *node, const char *key, int32_t size,
                          const muster_comm_options *stated, muster_comm **out, muster_error *error)
{
    muster_comm_options options;
    const muster_status status =
        options_copy(&options, sizeof options, stated, "muster_comm_options", error);
    return status == MUSTER_OK ? comm_new(node, NULL, key, size, &options, out, error) : status;
}

/* Whether forming the world may succeed at another try. A request that the channel sent again gets
 * the world that it first formed, which may have failed meanwhile. */
static bool is_worth_asking_again(const muster_node *node, const muster_error *error)
{
    return error->status == MUSTER_ABORTED && !node->shared.has_failed &&
           (error->reason == MUSTER_REASON_ROLLED_BACK ||
            (node->on_failure != MUSTER_ON_FAILURE_ABORT &&
             (error->reason == MUSTER_REASON_PEER_LOST ||
              error->reason == MUSTER_REASON_LINK_FAILED)));
}

static muster_status form_world(muster_node *node, const muster_comm_options *options,
                                muster_comm **out, muster_error *error)
{
    muster_status status = node_check_handle(node, error);
    if (status != MUSTER_OK)
        return status;
    for (int attempt = 1; !node->shared.wants_to_leave && !node->shared.is_removed; attempt++) {
        status = form(node, WORLD_KEY, 0, options, out, error);
        if (status == MUSTER_OK ||
            (!node->shared.wants_to_leave &&
             (attempt == WORLD_ATTEMPTS || !is_worth_asking_again(node, error))))
            return status;
    }
    return node->shared.has_finished
               ? error_set(error, MUSTER_FAILED_PRECONDITION, "this node has finished")
               : node_leave(node, error);
}

muster_status muster_comm_world(muster_node *node, const muster_comm_options *options,
                                muster_comm **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    muster_error problem;
    if (form_world(node, options, out, &problem) == MUSTER_OK)
        return MUSTER_OK;
    error_prepend(&problem, "form the world");
    return error_copy(error, &problem);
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
        status = form(node, key, size, options, out, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "form group \"%.128s\"", key);
}
