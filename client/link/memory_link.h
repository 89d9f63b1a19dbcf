/* A link through shared memory. It is a sealed memfd with a ring of slots in each direction, and a
 * Unix socket beside it that wakes a sleeping peer and shows when one has died. It leaves no file,
 * and needs no /dev/shm. */
#pragma once

#include "client/link/link.h"

/* Makes the memfd for one link. Returns -1 on failure. */
int memory_segment_new(void);

/* Maps a segment as a link. One end must take side 0 and the other side 1. On success the link owns
 * the socket, while the caller still closes the segment. Returns NULL if the segment is not a
 * sealed one of the right size, or cannot be mapped. */
struct link *memory_link_new(int segment, int socket, unsigned side);
