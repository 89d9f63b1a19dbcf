#include "tests/gpu/net_driver.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/macros.h"

static _Thread_local char last_warning[1024];

static void keep_warning(unsigned level, unsigned long parts UNUSED, const char *file UNUSED,
                         int line UNUSED, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (level == NET_LOG_WARNING)
        vsnprintf(last_warning, sizeof last_warning, format, arguments);
    va_end(arguments);
}

void net_demand(net_result result)
{
    if (result == NET_SUCCESS)
        return;
    printf("result %u: %s\n", result, last_warning);
    fflush(stdout);
    _exit(3);
}

void net_give_up(const char *expected)
{
    fprintf(stderr, "the driver expects %s\n", expected);
    abort();
}

void net_driver_load(struct net_driver *self)
{
    const char *path = getenv("NCCL_NET_PLUGIN");
    const char *name = getenv("NCCL_NET");
    NET_EXPECT(path != NULL && (self->library = dlopen(path, RTLD_NOW | RTLD_LOCAL)) != NULL);
    NET_EXPECT((self->net = dlsym(self->library, "ncclNetPlugin_v10")) != NULL);
    NET_EXPECT(name == NULL || strcmp(name, self->net->name) == 0);
    int count;
    struct net_properties properties;
    net_demand(self->net->init(keep_warning, NULL));
    net_demand(self->net->count_devices(&count));
    net_demand(self->net->get_properties(0, &properties));
    NET_EXPECT(count == 1 && properties.memory_kinds == NET_HOST_MEMORY);
    NET_EXPECT(properties.most_message_bytes > 0 && properties.most_grouped_receives == 1);
}

void net_driver_unload(struct net_driver *self)
{
    NET_EXPECT(dlclose(self->library) == 0);
    self->net = NULL;
}

void *net_driver_listen(const struct net_driver *self, int label)
{
    char handle[NET_HANDLE_BYTES];
    char path[4096];
    char draft[4200];
    void *listener;
    net_demand(self->net->listen(0, handle, &listener));
    snprintf(path, sizeof path, "%s/handle.%d.%d", self->directory, self->rank, label);
    snprintf(draft, sizeof draft, "%s.new", path);
    FILE *file = fopen(draft, "we");
    NET_EXPECT(file != NULL && fwrite(handle, sizeof handle, 1, file) == 1 && fclose(file) == 0);
    NET_EXPECT(rename(draft, path) == 0);
    return listener;
}

static void register_something(const struct net_driver *self, void *connection)
{
    void *memory;
    net_demand(
        self->net->register_memory(connection, &memory, sizeof memory, NET_HOST_MEMORY, &memory));
    net_demand(self->net->deregister_memory(connection, memory));
}

void *net_driver_connect(const struct net_driver *self, int rank, int label)
{
    char handle[NET_HANDLE_BYTES];
    char path[4096];
    snprintf(path, sizeof path, "%s/handle.%d.%d", self->directory, rank, label);
    FILE *file;
    while ((file = fopen(path, "re")) == NULL)
        usleep(1000);
    NET_EXPECT(fread(handle, sizeof handle, 1, file) == 1 && fclose(file) == 0);
    void *sender = NULL;
    void *offload = NULL;
    for (; sender == NULL; usleep(sender == NULL ? 1000 : 0))
        net_demand(self->net->connect(0, &(struct net_config){self->traffic_class}, handle, &sender,
                                      &offload));
    register_something(self, sender);
    return sender;
}

void *net_driver_accept(const struct net_driver *self, void *listener)
{
    void *receiver = NULL;
    void *offload = NULL;
    while (net_demand(self->net->accept(listener, &receiver, &offload)), receiver == NULL)
        usleep(50);
    net_demand(self->net->close_listener(listener));
    register_something(self, receiver);
    return receiver;
}

struct net_ends net_driver_pair_up(const struct net_driver *self, int distance, int label)
{
    void *listener = net_driver_listen(self, label);
    void *sender = net_driver_connect(self, (self->rank + distance) % self->size, label);
    return (struct net_ends){sender, net_driver_accept(self, listener)};
}

void net_driver_close(const struct net_driver *self, struct net_ends ends)
{
    net_demand(self->net->close_sender(ends.sender));
    net_demand(self->net->close_receiver(ends.receiver));
}

void *net_driver_send(const struct net_driver *self, void *sender, void *data, size_t size)
{
    void *request = NULL;
    net_demand(self->net->start_send(sender, data, size, self->rank, NULL, NULL, &request));
    return request;
}

void *net_driver_receive(const struct net_driver *self, void *receiver, void *data, size_t size)
{
    /* NCCL passes this value where it does not need to hear of the end. A plug-in may ignore it. */
    void *request = (void *)1;
    void *nothing = NULL;
    net_demand(self->net->start_receive(receiver, 1, &data, &size, &(int){0}, &nothing, &nothing,
                                        &request));
    NET_EXPECT(request != (void *)1);
    return request;
}

int net_driver_test(const struct net_driver *self, void *request)
{
    int is_done;
    int size;
    net_demand(self->net->test(request, &is_done, &size));
    return is_done ? size : -1;
}

int net_driver_wait(const struct net_driver *self, void *request)
{
    int size;
    NET_EXPECT(request != NULL);
    while ((size = net_driver_test(self, request)) < 0)
        sched_yield();
    return size;
}
