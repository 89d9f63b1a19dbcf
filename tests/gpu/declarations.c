/* Our declarations beside the real cuda.h and nccl.h. It passes by compiling. */
#include <assert.h>

#include "client/cuda_loader/nccl.h"
#include "client/cuda_loader/nccl_key.h"

#ifdef TEST_HAS_REAL_HEADERS
#include <cuda.h>
#include <nccl.h>

#define SAME(a, b) static_assert((long long)(a) == (long long)(b), #a " is " #b);
#define FUNCTION(name, symbol, ...)                                                                \
    static_assert(__builtin_types_compatible_p(__typeof__(symbol), unsigned(__VA_ARGS__)), #symbol);
#define NUMBER(ours, theirs, number) SAME(theirs, number)

DRIVER_FUNCTIONS(FUNCTION)
SAME(DRIVER_IS_STUB, CUDA_ERROR_STUB_LIBRARY)
SAME(DRIVER_NO_DEVICE, CUDA_ERROR_NO_DEVICE)
SAME(DRIVER_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY)
SAME(DRIVER_NOT_READY, CUDA_ERROR_NOT_READY)
SAME(DRIVER_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING)
SAME(DRIVER_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED)
SAME(DRIVER_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING)
SAME(DRIVER_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE)
SAME(DRIVER_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
SAME(DRIVER_POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED)
SAME(DRIVER_POINTER_DEVICE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
SAME(DRIVER_POINTER_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
SAME(DRIVER_POINTER_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE)
SAME(0, CU_STREAM_CAPTURE_STATUS_NONE)

NCCL_FUNCTIONS(FUNCTION, ncclUniqueId, ncclConfig_t)
NCCL_TYPES(NUMBER)
NCCL_REDUCTIONS(NUMBER)
SAME(NCCL_IN_PROGRESS, ncclInProgress)
SAME(NCCL_LEAST_RELEASE, NCCL_VERSION(2, 27, 0))
SAME(sizeof(struct nccl_id), sizeof(ncclUniqueId))
SAME(offsetof(struct nccl_config, magic), offsetof(ncclConfig_t, magic))
SAME(offsetof(struct nccl_config, version), offsetof(ncclConfig_t, version))
SAME(offsetof(struct nccl_config, is_blocking), offsetof(ncclConfig_t, blocking))
SAME(offsetof(struct nccl_config, network), offsetof(ncclConfig_t, netName))
SAME(offsetof(struct nccl_config, traffic_class), offsetof(ncclConfig_t, trafficClass))
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
SAME(NCCL_KEY_MODE, NCCL_ENCRYPTION_MODE_PSK)
SAME(sizeof(struct nccl_key_config), sizeof(ncclEncryptionConfig_t))
SAME(offsetof(struct nccl_key_config, mode), offsetof(ncclEncryptionConfig_t, mode))
SAME(offsetof(struct nccl_key_config, key), offsetof(ncclEncryptionConfig_t, psk))
#endif
SAME(INT_MIN, NCCL_CONFIG_UNDEF_INT)
static_assert(__builtin_types_compatible_p(__typeof__(&ncclGetErrorString),
                                           __typeof__(((struct nccl *)0)->name_error)) &&
                  __builtin_types_compatible_p(__typeof__(&ncclGetLastError),
                                               __typeof__(((struct nccl *)0)->explain)),
              "the functions that give text");
#endif
