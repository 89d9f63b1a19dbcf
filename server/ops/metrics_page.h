/* Writing metrics in Prometheus's text format. Anyone may read metrics, and their labels must be
 * few. So every label comes from a list in the code, and none names a job, a node or an
 * identity. */
#pragma once

#include "common/base/buffer.h"
#include "common/rpc/server.h"

struct metrics_page {
    struct buffer *text;
    const char *name; /* The name of the family that is being written. */
    bool is_whole;    /* False once memory has run out. */
};

/* Begins a family of samples. It is a counter if its name ends in _total, and otherwise a gauge. */
void metrics_begin(struct metrics_page *page, const char *name, const char *help);

/* Adds a sample with one label to the family that was begun last. */
void metrics_add(struct metrics_page *page, const char *label, const char *value, double number);

/* Adds a family that has one sample and no labels. */
void metrics_add_single(struct metrics_page *page, const char *name, const char *help,
                        double number);

/* Adds the release, and the process's processor time and memory. */
void metrics_add_process(struct metrics_page *page);

/* Adds the counts of the server's connections. */
void metrics_add_connections(struct metrics_page *page, const struct rpc_server *server);
