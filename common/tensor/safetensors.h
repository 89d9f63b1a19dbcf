/* The header of a safetensors file: 8 bytes of length, then JSON that places each tensor. */
#pragma once

#include "common/base/buffer.h"
#include "common/tensor/layout.h"

/* Reads the header, and checks that the tensors cover the rest of the file exactly. The caller must
 * call layout_fini, even after a failure. */
muster_status safetensors_read_header(int fd, struct layout *layout, uint64_t *data_offset,
                                      muster_error *error);

/* Appends everything that comes before the first element of a file with this layout. */
muster_status safetensors_write_header(const struct layout *layout, struct buffer *to,
                                       muster_error *error);
