/* `muster bench` on top of MPI. It supplies the few calls that the benchmark makes, so that both
 * libraries are timed and checked by the very same code. */
#include <mpi.h>
#include <muster/muster.h>

#include "client/cli/bench/bench_command.h"
#include "common/base/macros.h"

static MPI_Datatype type_of(muster_dtype dtype)
{
    return dtype == MUSTER_F32 ? MPI_FLOAT : MPI_INT64_T;
}

/* MPI ends the process on any error, so what returns has succeeded. */
muster_status muster_node_join(const muster_node_options *options UNUSED, muster_node **out,
                               muster_error *error UNUSED)
{
    *out = NULL;
    return MPI_Init(NULL, NULL);
}

muster_status muster_node_finish(muster_node *node UNUSED, muster_error *error UNUSED)
{
    return MPI_Finalize();
}

void muster_node_free(muster_node *node UNUSED)
{
}

muster_status muster_comm_world(muster_node *node UNUSED, const muster_comm_options *options UNUSED,
                                muster_comm **out, muster_error *error UNUSED)
{
    *out = NULL;
    return MUSTER_OK;
}

void muster_comm_free(muster_comm *comm UNUSED)
{
}

int32_t muster_comm_rank(const muster_comm *comm UNUSED)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int32_t muster_comm_size(const muster_comm *comm UNUSED)
{
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size;
}

/* The benchmark makes these two in place. */
muster_status muster_allreduce(muster_comm *comm UNUSED, const void *in UNUSED, void *out,
                               size_t count, muster_dtype dtype, muster_op op,
                               muster_error *error UNUSED)
{
    return MPI_Allreduce(MPI_IN_PLACE, out, (int)count, type_of(dtype),
                         op == MUSTER_SUM ? MPI_SUM : MPI_MAX, MPI_COMM_WORLD);
}

muster_status muster_allgather(muster_comm *comm UNUSED, const void *in UNUSED, void *out,
                               size_t count, muster_dtype dtype, muster_error *error UNUSED)
{
    return MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, (int)count, type_of(dtype),
                         MPI_COMM_WORLD);
}

muster_status muster_reduce_scatter(muster_comm *comm UNUSED, const void *in, void *out,
                                    size_t count, muster_dtype dtype, muster_op op UNUSED,
                                    muster_error *error UNUSED)
{
    return MPI_Reduce_scatter_block(in, out, (int)count, type_of(dtype), MPI_SUM, MPI_COMM_WORLD);
}

muster_status muster_alltoall(muster_comm *comm UNUSED, const void *in, void *out, size_t count,
                              muster_dtype dtype, muster_error *error UNUSED)
{
    return MPI_Alltoall(in, (int)count, type_of(dtype), out, (int)count, type_of(dtype),
                        MPI_COMM_WORLD);
}

muster_status muster_broadcast(muster_comm *comm UNUSED, void *buffer, size_t count,
                               muster_dtype dtype, int32_t root, muster_error *error UNUSED)
{
    return MPI_Bcast(buffer, (int)count, type_of(dtype), root, MPI_COMM_WORLD);
}

muster_status muster_barrier(muster_comm *comm UNUSED, muster_error *error UNUSED)
{
    return MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    return command_bench(argc, argv);
}
