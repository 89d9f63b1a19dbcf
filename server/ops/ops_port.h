/* A daemon's plain HTTP/1.1 port, for probes and scrapers that carry no certificate. It serves
 * /livez, /readyz, /joinedz and /metrics, with one request on each connection.
 *
 * Anyone can reach the port, so it must not be able to use up the descriptors that members need.
 * That is why it does not use libevent's evhttp. In libevent 2.1, evhttp has no limit on
 * connections and does not hand one to its owner until a whole request has come, so the oldest
 * cannot be dropped. Its timeout also starts again with every byte, while ours bounds a
 * connection's whole time. */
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

/* Makes /joinedz answer 503 until the flag is true. Another thread may set the flag. */
void ops_port_watch_joining(struct ops_port *port, const atomic_bool *has_joined);

void ops_port_free(struct ops_port *port);
