/* The scheduler's Prometheus metrics. */
#pragma once

#include "server/ops/metrics_page.h"

/* A daemon's hook, whose context is a service that listens. */
void service_write_metrics(void *context, struct metrics_page *page);
