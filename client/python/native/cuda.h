/* Collectives on GPU memory, for muster.torch. The library checks the addresses. */
#pragma once

#include "client/python/native/comm_data.h"
#include "client/python/native/cpython.h"

PyObject *cuda_call(struct comm *self, PyObject *arguments);

extern PyTypeObject nccl_attachment_type;

PyObject *cuda_attach_nccl(struct comm *self, PyObject *nothing);
