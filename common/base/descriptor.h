/* The list of our descriptors, which a forked child closes without writing. Otherwise a data
 * loader's worker would keep a dead rank's sockets open. This is the library's one global. */
#pragma once

#include <stdint.h>

/* Holds fork() off while a descriptor is made:
 *     descriptor_begin();
 *     int fd = descriptor_end(socket(...));
 * descriptor_end passes -1 and errno through, and fails with ENOMEM if the list cannot grow. */
void descriptor_begin(void);
int descriptor_end(int fd);

/* Accepts -1, and keeps errno. */
void descriptor_close(int fd);

/* Changes in a forked child. An object made under another value is the parent's. */
uint32_t descriptor_fork_count(void);

/* A non-blocking eventfd, for waking a thread that polls it. */
int descriptor_wakeup_new(void);
void descriptor_wakeup_signal(int wakeup);
void descriptor_wakeup_clear(int wakeup);
