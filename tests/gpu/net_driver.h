/* Calls a network plug-in as NCCL does. The ranks swap handles through files in a directory, which
 * stands for NCCL's own sockets. Any result but success ends the process with status 3, after it
 * has printed the result and the plug-in's last warning. */
#pragma once

#include <stdbool.h>

#include "client/nccl_plugin/nccl_net.h"

struct net_driver {
    void *library;
    const struct net_plugin *net;
    const char *directory;
    int rank;
    int size;
    int traffic_class;
};

/* Both ends of one step round a ring: a connection to one rank, and one from another. */
struct net_ends {
    void *sender;
    void *receiver;
};

/* Loads the plug-in that NCCL_NET_PLUGIN names, starts it, and checks what it says of itself. */
void net_driver_load(struct net_driver *self);
void net_driver_unload(struct net_driver *self);

void net_demand(net_result result);
#define NET_EXPECT(condition) ((condition) ? (void)0 : net_give_up(#condition))
_Noreturn void net_give_up(const char *expected);

/* Listens, and publishes the handle under this rank and the label. */
void *net_driver_listen(const struct net_driver *self, int label);

/* Connects to the handle that the rank has published under the label. */
void *net_driver_connect(const struct net_driver *self, int rank, int label);

/* Accepts a connection, and closes the listener. */
void *net_driver_accept(const struct net_driver *self, void *listener);

/* Connects to the rank that is `distance` ahead, and accepts the one behind. Every rank does the
 * same, on one thread, so this hangs if connecting waits for accepting. */
struct net_ends net_driver_pair_up(const struct net_driver *self, int distance, int label);
void net_driver_close(const struct net_driver *self, struct net_ends ends);

/* These return NULL if the plug-in cannot take the request now. */
void *net_driver_send(const struct net_driver *self, void *sender, void *data, size_t size);
void *net_driver_receive(const struct net_driver *self, void *receiver, void *data, size_t size);

/* Returns the size of the request's message, or -1 if it has not ended. */
int net_driver_test(const struct net_driver *self, void *request);
int net_driver_wait(const struct net_driver *self, void *request);
