/* Makes a communicator one of the NCCL plug-in's networks. */
#pragma once

#include <muster/cuda.h>
#include <stdbool.h>

/* Does muster_nccl_attach. A reserved network serves only the NCCL communicator that has its number
 * as its traffic class. */
muster_status nccl_attach(muster_comm *comm, bool is_reserved, muster_nccl_attachment **out,
                          muster_error *error);

/* Gives the network's number. */
int32_t nccl_attachment_number(const muster_nccl_attachment *attachment);
