#include "client/cli/bench/bench_device.h"

#include <stdlib.h>

#include "client/cuda_loader/driver.h"

struct bench_device {
    muster_cuda *cuda;
    struct driver driver;
    bool has_context;
    cuda_address buffers[2];
    size_t sizes[2];
};

muster_status bench_device_new(muster_comm *comm, int32_t ordinal, struct bench_device **out,
                               muster_error *error)
{
    struct bench_device *device = *out = calloc(1, sizeof *device);
    if (device == NULL)
        return error_no_memory(error);
    muster_status status = muster_cuda_new(comm, ordinal, NULL, &device->cuda, error);
    if (status == MUSTER_OK)
        status = driver_open(&device->driver, ordinal, error);
    if (status == MUSTER_OK)
        status = driver_enter(&device->driver, error);
    device->has_context = status == MUSTER_OK;
    return status;
}

void bench_device_free(struct bench_device *device)
{
    if (device == NULL)
        return;
    muster_cuda_free(device->cuda);
    for (size_t i = 0; i < COUNT_OF(device->buffers); i++) {
        if (device->buffers[i] != 0)
            device->driver.free(device->buffers[i]);
    }
    if (device->has_context)
        driver_leave(&device->driver);
    driver_close(&device->driver);
    free(device);
}

static muster_status end_copy(const struct driver *driver, unsigned result, muster_error *error)
{
    return driver_check(driver, result == 0 ? driver->synchronize(NULL) : result, "copy a buffer",
                        error);
}

muster_status bench_device_put(struct bench_device *device, bool is_output, const void *data,
                               size_t bytes, muster_error *error)
{
    const struct driver *driver = &device->driver;
    cuda_address *buffer = &device->buffers[is_output];
    if (*buffer != 0)
        driver->free(*buffer);
    *buffer = 0;
    device->sizes[is_output] = bytes;
    const muster_status status =
        driver_check(driver, driver->allocate(buffer, bytes + 1), "allocate a buffer", error);
    return status == MUSTER_OK ? end_copy(driver, driver->upload(*buffer, data, bytes, NULL), error)
                               : status;
}

muster_status bench_device_get_output(struct bench_device *device, void *data, muster_error *error)
{
    const struct driver *driver = &device->driver;
    return end_copy(
        driver, driver->download(data, device->buffers[true], device->sizes[true], NULL), error);
}

muster_status bench_device_run(struct bench_device *device, muster_collective collective,
                               muster_error *error)
{
    collective.out = driver_pointer(device->buffers[true]);
    collective.in = driver_pointer(device->buffers[collective.in == NULL]);
    const muster_status status = muster_cuda_run(device->cuda, &collective, NULL, error);
    return status == MUSTER_OK ? muster_cuda_wait(device->cuda, error) : status;
}
