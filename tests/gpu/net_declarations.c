/* Our declarations of NCCL's network interface beside the real ones, which are only in NCCL's
 * source. It passes by compiling. */
#include <assert.h>

#include "client/nccl_plugin/nccl_net.h"

#ifdef TEST_HAS_REAL_HEADERS
#include <net.h>

#define SAME(a, b) static_assert((long long)(a) == (long long)(b), #a " is " #b);
#define CONSTANT(ours, theirs, value) SAME(ours, theirs)
#define FIELD(ours, our_field, theirs, their_field)                                                \
    SAME(offsetof(struct ours, our_field), offsetof(theirs, their_field))                          \
    SAME(sizeof(((struct ours *)0)->our_field), sizeof(((theirs *)0)->their_field))
#define PROPERTY(ours, theirs) FIELD(net_properties, ours, ncclNetProperties_v10_t, theirs)
#define PLACE(ours, theirs) FIELD(net_plugin, ours, ncclNet_v10_t, theirs)
#define HAS_TYPE(type, field, ...)                                                                 \
    static_assert(                                                                                 \
        __builtin_types_compatible_p(__typeof__(((type *)0)->field), unsigned (*)(__VA_ARGS__)),   \
        #field);
#define FUNCTION(ours, theirs)                                                                     \
    PLACE(ours, theirs)                                                                            \
    static_assert(__builtin_types_compatible_p(__typeof__(((struct net_plugin *)0)->ours),         \
                                               __typeof__(((ncclNet_v10_t *)0)->theirs)),          \
                  #theirs);

NET_CONSTANTS(CONSTANT)
SAME(0, NCCL_NET_DEVICE_HOST)
static_assert(__builtin_types_compatible_p(net_logger *, ncclDebugLogger_t), "the logger");

SAME(sizeof(struct net_properties), sizeof(ncclNetProperties_v10_t))
PROPERTY(name, name)
PROPERTY(pci_path, pciPath)
PROPERTY(guid, guid)
PROPERTY(memory_kinds, ptrSupport)
PROPERTY(is_registration_global, regIsGlobal)
PROPERTY(needs_flush, forceFlush)
PROPERTY(megabits_per_s, speed)
PROPERTY(port, port)
PROPERTY(latency_us, latency)
PROPERTY(most_connections, maxComms)
PROPERTY(most_grouped_receives, maxRecvs)
PROPERTY(offload_kind, netDeviceType)
PROPERTY(offload_version, netDeviceVersion)
PROPERTY(part_count, vProps.ndevs)
PROPERTY(parts, vProps.devs)
PROPERTY(most_message_bytes, maxP2pBytes)
PROPERTY(most_collective_bytes, maxCollBytes)
FIELD(net_config, traffic_class, ncclNetCommConfig_v10_t, trafficClass)

SAME(sizeof(struct net_plugin), sizeof(ncclNet_v10_t))
PLACE(name, name)
FUNCTION(count_devices, devices)
FUNCTION(listen, listen)
FUNCTION(register_memory, regMr)
FUNCTION(deregister_memory, deregMr)
FUNCTION(start_send, isend)
FUNCTION(start_receive, irecv)
FUNCTION(start_flush, iflush)
FUNCTION(test, test)
FUNCTION(close_sender, closeSend)
FUNCTION(close_receiver, closeRecv)
FUNCTION(close_listener, closeListen)

/* These take NCCL's own types, where ours take our structs or a plain pointer. */
PLACE(init, init)
HAS_TYPE(ncclNet_v10_t, init, ncclDebugLogger_t, ncclProfilerCallback_t)
PLACE(get_properties, getProperties)
HAS_TYPE(ncclNet_v10_t, getProperties, int, ncclNetProperties_v10_t *)
PLACE(connect, connect)
HAS_TYPE(ncclNet_v10_t, connect, int, ncclNetCommConfig_v10_t *, void *, void **,
         ncclNetDeviceHandle_v10_t **)
PLACE(accept, accept)
HAS_TYPE(ncclNet_v10_t, accept, void *, void **, ncclNetDeviceHandle_v10_t **)
#endif
