/* The peers' benchmarks run on host memory alone. */
#include "client/cli/bench/bench_device.h"
#include "common/base/error.h"

static muster_status refuse(muster_error *error)
{
    return error_set(error, MUSTER_UNIMPLEMENTED, "only Muster's own benchmark takes --device");
}

muster_status bench_device_new(muster_comm *comm UNUSED, int32_t ordinal UNUSED,
                               struct bench_device **out UNUSED, muster_error *error)
{
    return refuse(error);
}

void bench_device_free(struct bench_device *device UNUSED)
{
}

muster_status bench_device_put(struct bench_device *device UNUSED, bool is_output UNUSED,
                               const void *data UNUSED, size_t bytes UNUSED, muster_error *error)
{
    return refuse(error);
}

muster_status bench_device_get_output(struct bench_device *device UNUSED, void *data UNUSED,
                                      muster_error *error)
{
    return refuse(error);
}

muster_status bench_device_run(struct bench_device *device UNUSED,
                               muster_collective collective UNUSED, muster_error *error)
{
    return refuse(error);
}
