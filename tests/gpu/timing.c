/* Usage: gpu_timing BYTES ROUNDS, on every rank. Rank 0 prints a line for each round, with the
 * microseconds of an allreduce: on the host, staged, through NCCL, and by NCCL called directly. */
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/bench/bench_timer.h"
#include "client/cuda_loader/nccl.h"
#include "tests/gpu/rank.h"

static struct rank self;
static size_t count;
static struct nccl nccl;

static muster_status on_host(void *memory, muster_error *error)
{
    return muster_allreduce(self.comm, memory, memory, count, MUSTER_F32, MUSTER_SUM, error);
}

static muster_status synchronize(muster_error *error)
{
    return driver_check(&self.driver, self.driver.synchronize(self.stream), "synchronise", error);
}

static muster_status through_muster(void *cuda, muster_error *error)
{
    void *memory = driver_pointer(self.buffers[0]);
    const muster_status status = muster_cuda_allreduce(cuda, memory, memory, count, MUSTER_F32,
                                                       MUSTER_SUM, self.stream, error);
    return status == MUSTER_OK ? synchronize(error) : status;
}

static muster_status directly(void *handle, muster_error *error)
{
    void *memory = driver_pointer(self.buffers[0]);
    const unsigned result = nccl.allreduce(memory, memory, count, nccl_type(MUSTER_F32),
                                           nccl_reduction(MUSTER_SUM), handle, self.stream);
    return nccl_check(&nccl, result, "allreduce", error) == MUSTER_OK ? synchronize(error)
                                                                      : MUSTER_INTERNAL;
}

static muster_nccl_attachment *attachment;

/* A blocking communicator, as most programs have. */
static nccl_comm start_nccl(void)
{
    const char *path = getenv("MUSTER_NCCL_PATH");
    struct nccl_id id = {0};
    nccl_comm handle = NULL;
    rank_demand(&self, nccl_load(&nccl, path != NULL ? path : "libnccl.so.2", &self.error));
    /* Unless the transport is plaintext, NCCL can use only Muster's plug-in. */
    if (getenv("NCCL_NET") != NULL)
        rank_demand(&self, muster_nccl_attach(self.comm, &attachment, &self.error));
    if (self.rank == 0)
        rank_demand(&self, nccl_check(&nccl, nccl.make_id(&id), "make an id", &self.error));
    rank_demand(&self, muster_broadcast(self.comm, &id, sizeof id, MUSTER_U8, 0, &self.error));
    rank_demand(&self,
                nccl_check(&nccl, nccl.init(&handle, self.size, id, self.rank, &NCCL_CONFIG(1)),
                           "start", &self.error));
    return handle;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    count = strtoull(argv[1], NULL, 10) / sizeof(float);
    rank_join(&self);
    rank_equip(&self, count * sizeof(float));
    muster_cuda *cudas[2];
    for (int i = 0; i < 2; i++) {
        const muster_cuda_options options = {sizeof options, MUSTER_CUDA_STAGED + i};
        rank_demand(&self, muster_cuda_new(self.comm, 0, &options, &cudas[i], &self.error));
    }
    float *zeros = calloc(count, sizeof *zeros);
    rank_demand(&self, zeros != NULL ? MUSTER_OK : error_no_memory(&self.error));
    self.driver.upload(self.buffers[0], zeros, count * sizeof *zeros, self.stream);
    nccl_comm handle = start_nccl();
    const struct bench_timer timers[] = {{self.comm, 300, on_host, zeros},
                                         {self.comm, 300, through_muster, cudas[0]},
                                         {self.comm, 300, through_muster, cudas[1]},
                                         {self.comm, 300, directly, handle}};
    for (long round = strtol(argv[2], NULL, 10); round > 0; round--) {
        struct bench_result results[COUNT_OF(timers)];
        for (size_t i = 0; i < COUNT_OF(timers); i++) {
            const size_t which = round % 2 == 0 ? i : COUNT_OF(timers) - 1 - i;
            rank_demand(&self, bench_timer_run(&timers[which], &results[which], &self.error));
        }
        if (self.rank == 0)
            printf("%f %f %f %f\n", results[0].median_us, results[1].median_us,
                   results[2].median_us, results[3].median_us);
    }
    nccl.destroy(handle);
    muster_nccl_detach(attachment);
    muster_cuda_free(cudas[0]);
    self.cuda = cudas[1];
    rank_end(&self);
    free(zeros);
    return EXIT_SUCCESS;
}
