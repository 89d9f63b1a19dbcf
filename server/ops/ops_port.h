/* A daemon's plain HTTP/1.1 port, for probes and scrapers that carry no certificate. It serves
 * /livez, /readyz, /joinedz and /metrics, one request a connection. Anyone can reach it, so unlike
 * libevent's HTTP server it bounds its connections, and cannot use up the descriptors that members
 * need. */
#pragma once

#include <stdatomic.h>

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/net/loop.h"

/* Appends the metrics in Prometheus's text format. False if memory ran out. */
typedef bool ops_port_metrics(void *context, struct buffer *to);

/* Takes the listening socket, even when it fails. NULL if memory ran out. */
struct ops_port *ops_port_new(struct event_base *loop, int fd, struct log *log,
                              ops_port_metrics *write_metrics, void *context);

/* /joinedz then answers 503 until the flag, which another thread may set, is true. */
void ops_port_watch_joining(struct ops_port *port, const atomic_bool *has_joined);

void ops_port_free(struct ops_port *port);
