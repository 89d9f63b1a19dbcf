/* Version 10 of NCCL's interface to network plug-ins, which NCCL 2.26 and later load. The names are
 * ours, and tests/gpu/net_declarations.c compares the layout with NCCL's headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define NET_PLUGIN_SYMBOL ncclNetPlugin_v10

/* Each row has our name for a constant, NCCL's name, and its value. */
#define NET_CONSTANTS(X)                                                                           \
    X(NET_SUCCESS, ncclSuccess, 0)                                                                 \
    X(NET_SYSTEM_ERROR, ncclSystemError, 2)                                                        \
    X(NET_INVALID_USAGE, ncclInvalidUsage, 5)                                                      \
    X(NET_REMOTE_ERROR, ncclRemoteError, 6)                                                        \
    X(NET_LOG_WARNING, NCCL_LOG_WARN, 2)                                                           \
    X(NET_LOG_ALL_PARTS, NCCL_ALL, -1)                                                             \
    X(NET_HOST_MEMORY, NCCL_PTR_HOST, 1)                                                           \
    X(NET_HANDLE_BYTES, NCCL_NET_HANDLE_MAXSIZE, 128)                                              \
    X(NET_REQUESTS, NCCL_NET_MAX_REQUESTS, 32)                                                     \
    X(NET_NO_TRAFFIC_CLASS, NCCL_NET_TRAFFIC_CLASS_UNDEF, -1)

enum {
#define CONSTANT(name, theirs, value) name = (value),
    NET_CONSTANTS(CONSTANT)
#undef CONSTANT
};

typedef unsigned net_result;
typedef void net_logger(unsigned level, unsigned long parts, const char *file, int line,
                        const char *format, ...);

struct net_properties {
    const char *name;
    const char *pci_path;
    uint64_t guid;
    int memory_kinds;
    int is_registration_global;
    int needs_flush;
    int megabits_per_s;
    int port;
    float latency_us;
    int most_connections;
    int most_grouped_receives;
    unsigned offload_kind;
    int offload_version;
    int part_count; /* How many physical devices this one consists of. */
    int parts[4];
    size_t most_message_bytes;
    size_t most_collective_bytes;
};

struct net_config {
    int traffic_class;
};

/* Arguments without a name are for features that the plug-in does not offer. */
struct net_plugin {
    const char *name;
    net_result (*init)(net_logger *logger, void *);
    net_result (*count_devices)(int *count);
    net_result (*get_properties)(int device, struct net_properties *properties);
    net_result (*listen)(int device, void *handle, void **listener);
    net_result (*connect)(int device, struct net_config *config, void *handle, void **sender,
                          void *);
    net_result (*accept)(void *listener, void **receiver, void *);
    net_result (*register_memory)(void *connection, void *data, size_t size, int kind,
                                  void **memory);
    void *register_dma_buffer;
    net_result (*deregister_memory)(void *connection, void *memory);
    net_result (*start_send)(void *sender, void *data, size_t size, int tag, void *memory, void *,
                             void **request);
    net_result (*start_receive)(void *receiver, int count, void **data, size_t *sizes, int *tags,
                                void **memories, void **, void **request);
    net_result (*start_flush)(void *receiver, int count, void **data, int *sizes, void **memories,
                              void **request);
    net_result (*test)(void *request, int *is_done, int *size);
    net_result (*close_sender)(void *sender);
    net_result (*close_receiver)(void *receiver);
    net_result (*close_listener)(void *listener);
    void *get_device_memory;
    void *note_receive_consumed;
    void *make_virtual_device;
};
