/* Prometheus's text format. Anyone may read metrics, and their labels must be few: so every label
 * is from a list in the code, and none names a job, a node or an identity. */
#pragma once

#include "common/base/buffer.h"
#include "common/rpc/server.h"

struct metrics_page {
    struct buffer *text;
    const char *name; /* Of the family that is being written. */
    bool is_whole;    /* Until memory runs out. */
};

/* A name that ends in _total is a counter's, and any other a gauge's. */
void metrics_begin(struct metrics_page *page, const char *name, const char *help);
void metrics_add(struct metrics_page *page, const char *label, const char *value, double number);

/* A family without labels. */
void metrics_add_single(struct metrics_page *page, const char *name, const char *help,
                        double number);

/* The release, and the process's time and memory. */
void metrics_add_process(struct metrics_page *page);

void metrics_add_connections(struct metrics_page *page, const struct rpc_server *server);
