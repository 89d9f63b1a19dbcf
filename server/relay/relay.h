/* The relay: joins two members that cannot reach each other, and copies their bytes, which it
 * cannot read. It has a thread and a share of the descriptors to itself, so that no amount of
 * traffic holds up the control plane. */
#pragma once

#include "common/base/log.h"
#include "common/net/address.h"
#include "server/ops/metrics_page.h"
#include "server/relay/ticket.h"

struct relay;

/* Takes the listening socket, even when it fails. An advertised address without a host tells nodes
 * to use the one by which they dial the scheduler. `log` is copied. */
muster_status relay_new(int fd, const struct address *advertised, const struct log *log,
                        struct relay **out, muster_error *error);

/* Ends every link. Accepts NULL. */
void relay_free(struct relay *relay);

/* The rest are for any thread. */
const char *relay_address(const struct relay *relay);

/* The most descriptors that it will hold; 0 for NULL. */
size_t relay_files(const struct relay *relay);

/* False if memory ran out. */
bool relay_write_tickets(const struct relay *relay, const struct meeting_terms *terms,
                         struct ticket out[2]);
void relay_write_metrics(const struct relay *relay, struct metrics_page *page);
