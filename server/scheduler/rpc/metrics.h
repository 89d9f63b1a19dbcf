/* The scheduler's Prometheus metrics. */
#pragma once

#include "server/ops/metrics_page.h"

/* Writes the metrics for the ops port. `context` is a struct service that is listening. */
void service_write_metrics(void *context, struct metrics_page *page);
