/* A federation's part of the server's metrics page. */
#pragma once

#include "server/ops/metrics_page.h"

struct fl_service;

/* Call it on the event loop's thread. */
void fl_service_write_metrics(const struct fl_service *service, struct metrics_page *page);
