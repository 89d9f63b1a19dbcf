#include "client/cuda_loader/driver.h"

#include "client/cuda_loader/library.h"

muster_status driver_check(const struct driver *driver, unsigned result, const char *what,
                           muster_error *error)
{
    if (result == 0)
        return MUSTER_OK;
    const char *name = NULL;
    driver->name_error(result, &name);
    return error_set(error,
                     result == DRIVER_OUT_OF_MEMORY ? MUSTER_RESOURCE_EXHAUSTED : MUSTER_INTERNAL,
                     "%s on GPU %d: %s (%u)", what, driver->ordinal,
                     name != NULL ? name : "a CUDA error", result);
}

static muster_status find_device(struct driver *driver, muster_error *error)
{
    int count = 0;
    unsigned result = driver->init(0);
    if (result == 0)
        result = driver->count_devices(&count);
    if (result == DRIVER_NO_DEVICE || (result == 0 && count == 0))
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "there is no GPU: the CUDA driver finds none; check nvidia-smi and "
                         "CUDA_VISIBLE_DEVICES, and that a container was given one");
    if (result == DRIVER_IS_STUB)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "there is no CUDA driver: libcuda.so.1 is the toolkit's stub; take its "
                         "directory off LD_LIBRARY_PATH");
    muster_error cause;
    if (driver_check(driver, result, "start the CUDA driver", &cause) != MUSTER_OK)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "%.200s; check that nvidia-smi works, and that this process was not "
                         "forked from one that had used CUDA",
                         cause.message);
    if (driver->ordinal < 0 || driver->ordinal >= count)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "there is no GPU %d: this process sees 0 to %d; check "
                         "CUDA_VISIBLE_DEVICES",
                         driver->ordinal, count - 1);
    return driver_check(driver, driver->get_device(&driver->device, driver->ordinal),
                        "find the device", error);
}

muster_status driver_open(struct driver *driver, int32_t ordinal, muster_error *error)
{
#define SYMBOL(name, symbol, ...) {#symbol, offsetof(struct driver, name)},
    static const struct symbol symbols[] = {DRIVER_FUNCTIONS(SYMBOL)};
    driver->ordinal = ordinal;
    if (library_load("libcuda.so.1", symbols, COUNT_OF(symbols), driver, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_FAILED_PRECONDITION,
                          "there is no CUDA driver; install NVIDIA's, for CUDA 11 or later, or "
                          "give the container a GPU");
    const muster_status status = find_device(driver, error);
    if (status != MUSTER_OK)
        return status;
    return driver_check(driver, driver->retain_context(&driver->context, driver->device),
                        "open a context", error);
}

void driver_close(struct driver *driver)
{
    if (driver->context != NULL)
        driver->release_context(driver->device);
    driver->context = NULL;
}

muster_status driver_enter(const struct driver *driver, muster_error *error)
{
    return driver_check(driver, driver->push_context(driver->context), "use the context", error);
}

void driver_leave(const struct driver *driver)
{
    cuda_context own;
    driver->pop_context(&own);
}
