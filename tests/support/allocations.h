/* Counts the allocations of the threads that run collectives. */
#pragma once

/* Returns the allocations so far, on every thread but a node's control thread. Always 0 under a
 * sanitizer, which has an allocator of its own. */
long allocations_counted(void);
