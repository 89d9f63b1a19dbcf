/* A parameter server's metrics. They are atomic, so that writing the metrics page never waits for a
 * step. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct parameter_counters {
    atomic_uint_fast64_t step;
    atomic_uint_fast64_t shards;
    atomic_uint_fast64_t workers;
    atomic_uint_fast64_t waiting;
    atomic_uint_fast64_t pushes;
    atomic_uint_fast64_t uncounted_pushes;
    atomic_uint_fast64_t refusals;
    atomic_uint_fast64_t laggards;
    atomic_uint_fast64_t lost_steps;
    atomic_uint_fast64_t received_bytes;
    atomic_uint_fast64_t sent_bytes;
    atomic_uint_fast64_t moved_shards;
    atomic_uint_fast64_t checkpoints;
    atomic_uint_fast64_t failed_checkpoints;
};
