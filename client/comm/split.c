/* Splitting a communicator: an allgather settles the ranks, and then each part is a keyed group. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/comm/comm.h"
#include "client/comm/form.h"
#include "client/mesh/mesh.h"
#include "common/base/sized_struct.h"
#include "common/base/text.h"

struct split_choice {
    int32_t colour;
    int32_t key;
};

static muster_status form_part(muster_comm *comm, const struct split_choice *choices,
                               const muster_comm_options *given, muster_comm **out,
                               muster_error *error)
{
    const struct mesh *mesh = comm->mesh;
    const struct split_choice own = choices[mesh_rank(mesh)];
    muster_comm_options options = {.size = sizeof options,
                                   .op_timeout_ms = given->op_timeout_ms,
                                   .algorithm = given->algorithm,
                                   .reproducible = given->reproducible,
                                   .has_device = 1,
                                   .device = mesh_device(mesh),
                                   .has_rank = 1};
    int32_t size = 0;
    for (int32_t rank = 0; rank < mesh_size(mesh); rank++) {
        const bool is_with_us = choices[rank].colour == own.colour;
        size += is_with_us;
        options.rank += is_with_us && (choices[rank].key != own.key ? choices[rank].key < own.key
                                                                    : rank < mesh_rank(mesh));
    }
    char key[LIMIT_NAME_BYTES + 1] = "";
    text_append(key, sizeof key, "split %" PRIu64 ".%" PRIu64 " colour %d",
                mesh_communicator_id(mesh), comm->call_count, own.colour);
    return comm_new(comm->node, comm, key, size, &options, out, error);
}

muster_status muster_comm_split(muster_comm *comm, int32_t colour, int32_t key,
                                const muster_comm_options *options, muster_comm **out,
                                muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    if (comm == NULL || out == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "split: %s is NULL",
                         comm == NULL ? "the communicator" : "out");
    muster_comm_options given;
    struct split_choice *choices = calloc(comm->topology.size, sizeof *choices);
    muster_status status =
        choices != NULL ? options_copy(&given, sizeof given, options, "muster_comm_options", error)
                        : error_no_memory(error);
    if (status == MUSTER_OK)
        status = comm_check_options(&given, error);
    if (status == MUSTER_OK)
        status = muster_allgather(comm, &(struct split_choice){colour, key}, choices, 2, MUSTER_I32,
                                  error);
    else
        comm_number_call(comm);
    if (status == MUSTER_OK && colour >= 0)
        status = form_part(comm, choices, &given, out, error);
    free(choices);
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "split group \"%s\"", mesh_key(comm->mesh));
}
