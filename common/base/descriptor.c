#include "common/base/descriptor.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

static struct {
    pthread_once_t once;
    pthread_mutex_t mutex;
    bool *is_ours; /* Indexed by descriptor. */
    size_t capacity;
    uint32_t fork_count;
} descriptors = {.once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&descriptors.mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&descriptors.mutex);
}

static void close_all_in_child(void)
{
    for (size_t fd = 0; fd < descriptors.capacity; fd++) {
        if (descriptors.is_ours[fd])
            close((int)fd);
        descriptors.is_ours[fd] = false;
    }
    descriptors.fork_count++;
    unlock();
}

static void watch_forks(void)
{
    pthread_atfork(lock, unlock, close_all_in_child);
}

void descriptor_begin(void)
{
    pthread_once(&descriptors.once, watch_forks);
    lock();
}

static bool remember(size_t fd)
{
    if (fd >= descriptors.capacity) {
        const size_t capacity = 2 * fd + 64;
        bool *grown = realloc(descriptors.is_ours, capacity);
        if (grown == NULL)
            return false;
        memset(grown + descriptors.capacity, 0, capacity - descriptors.capacity);
        descriptors.is_ours = grown;
        descriptors.capacity = capacity;
    }
    descriptors.is_ours[fd] = true;
    return true;
}

int descriptor_end(int fd)
{
    int failure = errno;
    if (fd >= 0 && !remember((size_t)fd)) {
        close(fd);
        fd = -1;
        failure = ENOMEM;
    }
    unlock();
    errno = failure;
    return fd;
}

void descriptor_close(int fd)
{
    if (fd < 0)
        return;
    const int failure = errno;
    lock();
    if ((size_t)fd < descriptors.capacity)
        descriptors.is_ours[fd] = false;
    close(fd);
    unlock();
    errno = failure;
}

bool descriptor_socket_pair(int sockets[2])
{
    descriptor_begin();
    const bool is_made =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, sockets) == 0;
    const bool is_tracked = is_made && remember((size_t)sockets[0]) && remember((size_t)sockets[1]);
    unlock();
    if (is_made && !is_tracked) {
        descriptor_close(sockets[0]);
        descriptor_close(sockets[1]);
    }
    return is_tracked;
}

uint32_t descriptor_fork_count(void)
{
    return descriptors.fork_count;
}

int descriptor_wakeup_new(void)
{
    descriptor_begin();
    return descriptor_end(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void descriptor_wakeup_signal(int wakeup)
{
    eventfd_write(wakeup, 1);
}

void descriptor_wakeup_clear(int wakeup)
{
    eventfd_t signals;
    eventfd_read(wakeup, &signals);
}
