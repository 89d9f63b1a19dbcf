#include "tests/gpu/rank.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void rank_demand(const struct rank *self, muster_status status)
{
    if (status == MUSTER_OK)
        return;
    fprintf(stderr, "rank %d: %s\n", self->rank, self->error.message);
    _Exit(EXIT_FAILURE);
}

void rank_join(struct rank *self)
{
    /* NCCL refuses two ranks on one GPU of one host. */
    char host[32];
    snprintf(host, sizeof host, "rank-%d", (int)getpid());
    setenv("NCCL_HOSTID", host, 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    rank_demand(self, muster_node_join(NULL, &self->node, &self->error));
    rank_form(self);
}

void rank_form(struct rank *self)
{
    rank_demand(self, muster_comm_world(self->node, NULL, &self->comm, &self->error));
    self->rank = muster_comm_rank(self->comm);
    self->size = muster_comm_size(self->comm);
}

void rank_equip(struct rank *self, size_t bytes)
{
    struct driver *driver = &self->driver;
    rank_demand(self, driver_open(driver, 0, &self->error));
    rank_demand(self, driver_enter(driver, &self->error));
    unsigned result = driver->make_stream(&self->stream, DRIVER_STREAM_NON_BLOCKING);
    for (size_t i = 0; result == 0 && i < COUNT_OF(self->buffers); i++)
        result = driver->allocate(&self->buffers[i], bytes);
    rank_demand(self, driver_check(driver, result, "make a stream and buffers", &self->error));
}

void rank_end(struct rank *self)
{
    muster_cuda_free(self->cuda);
    if (self->stream != NULL) {
        self->driver.synchronize(self->stream);
        self->driver.destroy_stream(self->stream);
    }
    muster_node_finish(self->node, NULL);
    muster_comm_free(self->comm);
    muster_node_free(self->node);
}
