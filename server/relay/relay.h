/* The relay joins two members that cannot reach each other, and copies their encrypted bytes. It
 * has a thread and a share of the descriptors to itself, so that no amount of traffic holds up the
 * scheduler. */
#pragma once

#include "common/base/log.h"
#include "common/net/address.h"
#include "server/ops/metrics_page.h"
#include "server/relay/ticket.h"

struct relay;

/* Starts the relay's thread. Takes the listening socket, even when it fails. An advertised address
 * without a host tells nodes to use the host by which they dial the scheduler. `log` is copied. */
muster_status relay_new(int fd, const struct address *advertised, const struct log *log,
                        struct relay **out, muster_error *error);

/* Ends every link. Accepts NULL. */
void relay_free(struct relay *relay);

/* Returns the address that nodes should dial. Any thread may call it. */
const char *relay_address(const struct relay *relay);

/* Returns the most descriptors that the relay will hold, or 0 for NULL. Any thread may call it. */
size_t relay_files(const struct relay *relay);

/* Writes the two tickets for a link. Returns false if memory ran out. Any thread may call it. */
bool relay_write_tickets(const struct relay *relay, const struct meeting_terms *terms,
                         struct ticket out[2]);

/* Adds the relay's metrics to the page. Any thread may call it. */
void relay_write_metrics(const struct relay *relay, struct metrics_page *page);
