// `muster bench` on top of Gloo, for allreduce alone. RANK and WORLD_SIZE say who this is, the
// ranks meet in the directory GLOO_STORE, and GLOO_BCUBE picks that algorithm over the ring.
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <muster/muster.h>

#include <cstdio>
#include <cstdlib>

extern "C" int command_bench(int argc, char **argv);

namespace
{

using Reduction = void (*)(void *, const void *, const void *, size_t);

std::shared_ptr<gloo::rendezvous::Context> context;
const bool is_bcube = std::getenv("GLOO_BCUBE") != nullptr;

// Gloo throws on any error, which ends the process.
template <typename Element> muster_status allreduce(void *data, size_t count, Reduction reduction)
{
    gloo::AllreduceOptions options(context);
    options.setOutput(static_cast<Element *>(data), count);
    options.setReduceFunction(reduction);
    if (is_bcube)
        options.setAlgorithm(gloo::AllreduceOptions::Algorithm::BCUBE);
    gloo::allreduce(options);
    return MUSTER_OK;
}

muster_status refuse(muster_error *error)
{
    std::snprintf(error->message, sizeof error->message, "only allreduce is timed on Gloo");
    return MUSTER_UNIMPLEMENTED;
}

} // namespace

muster_status muster_node_join(const muster_node_options *, muster_node **out, muster_error *)
{
    *out = nullptr;
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    gloo::rendezvous::FileStore store(std::getenv("GLOO_STORE"));
    context = std::make_shared<gloo::rendezvous::Context>(std::atoi(std::getenv("RANK")),
                                                          std::atoi(std::getenv("WORLD_SIZE")));
    context->connectFullMesh(store, device);
    return MUSTER_OK;
}

muster_status muster_node_finish(muster_node *, muster_error *)
{
    return MUSTER_OK;
}

void muster_node_free(muster_node *)
{
    context.reset();
}

muster_status muster_comm_world(muster_node *, const muster_comm_options *, muster_comm **out,
                                muster_error *)
{
    *out = nullptr;
    return MUSTER_OK;
}

void muster_comm_free(muster_comm *)
{
}

int32_t muster_comm_rank(const muster_comm *)
{
    return context->rank;
}

int32_t muster_comm_size(const muster_comm *)
{
    return context->size;
}

muster_status muster_allreduce(muster_comm *, const void *, void *out, size_t count,
                               muster_dtype dtype, muster_op, muster_error *)
{
    return dtype == MUSTER_F32 ? allreduce<float>(out, count, gloo::sum<float>)
                               : allreduce<int64_t>(out, count, gloo::max<int64_t>);
}

muster_status muster_barrier(muster_comm *, muster_error *)
{
    gloo::BarrierOptions options(context);
    gloo::barrier(options);
    return MUSTER_OK;
}

muster_status muster_allgather(muster_comm *, const void *, void *, size_t, muster_dtype,
                               muster_error *error)
{
    return refuse(error);
}

muster_status muster_alltoall(muster_comm *, const void *, void *, size_t, muster_dtype,
                              muster_error *error)
{
    return refuse(error);
}

muster_status muster_broadcast(muster_comm *, void *, size_t, muster_dtype, int32_t,
                               muster_error *error)
{
    return refuse(error);
}

muster_status muster_reduce_scatter(muster_comm *, const void *, void *, size_t, muster_dtype,
                                    muster_op, muster_error *error)
{
    return refuse(error);
}

int main(int argc, char **argv)
{
    return command_bench(argc, argv);
}
