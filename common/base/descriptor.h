/* Tracks the library's descriptors, so that a forked child closes them without writing. Otherwise a
 * data loader's worker would keep a dead rank's sockets open. The list is the library's only global
 * state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Holds fork() off while a descriptor is made:
 *     descriptor_begin();
 *     int fd = descriptor_end(socket(...));
 * descriptor_end passes -1 and errno through, and fails with ENOMEM if the list cannot grow. */
void descriptor_begin(void);
int descriptor_end(int fd);

/* Makes a tracked pair of connected, non-blocking Unix sockets. Returns false on failure. */
bool descriptor_socket_pair(int sockets[2]);

/* Closes a tracked descriptor. Accepts -1, and preserves errno. */
void descriptor_close(int fd);

/* Returns a number that changes in a forked child. An object that recorded a different number was
 * inherited from the parent process. */
uint32_t descriptor_fork_count(void);

/* Creates a non-blocking eventfd, for waking a thread that polls it. */
int descriptor_wakeup_new(void);
void descriptor_wakeup_signal(int wakeup);
void descriptor_wakeup_clear(int wakeup);
