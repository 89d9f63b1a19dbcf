/* A rank with a GPU, real or not, for the cases and the benchmark. */
#pragma once

#include <muster/muster.h>

#include "client/cuda_loader/driver.h"

struct rank {
    muster_node *node;
    muster_comm *comm;
    muster_cuda *cuda;
    int32_t rank;
    int32_t size;
    struct driver driver;
    cuda_stream stream;
    cuda_address buffers[2];
    muster_error error;
};

/* Ends the process, with the message. */
void rank_demand(const struct rank *self, muster_status status);

void rank_join(struct rank *self);
void rank_form(struct rank *self);

/* Makes device 0's context the thread's, with a stream and two buffers. */
void rank_equip(struct rank *self, size_t bytes);
void rank_end(struct rank *self);
