/* A link through shared memory: a sealed memfd with a ring of slots each way, and a Unix socket
 * beside it that wakes a sleeper and shows a death. It leaves no file, and needs no /dev/shm. */
#pragma once

#include "client/link/link.h"

/* The memory for one link, or -1. */
int memory_segment_new(void);

/* One end takes side 0 and the other side 1. On success it owns the socket; the segment stays the
 * caller's to close. NULL if the segment is not a sealed one of the right size, or cannot be
 * mapped. */
struct link *memory_link_new(int segment, int socket, unsigned side);
