/* The loop that runs one collective: it steps the executor, waits when that is blocked, and keeps
 * the call's time.
 *
 * A blocked call first spins, then yields the core, and then sleeps in poll(). Every 100 ms it
 * tells the control thread whom it waits for, and asks the program whether it is interrupted. A
 * fault or a timeout is reported through mesh_failure.h, and the call ends with the cause that the
 * members settle on. One thread at a time may run a communicator's collectives. */
#pragma once

#include <poll.h>

#include "client/comm/comm.h"

/* Runs a call to its end on this thread. On failure, comm->failure says why. `may_interrupt` must
 * be false except on the program's own threads, since it lets the `interrupted` callback be asked.
 */
muster_status progress_run(muster_comm *comm, const struct call *call, uint64_t sequence,
                           bool may_interrupt);

/* Runs a call on the program's thread for up to 100 ms. If it ends in that time, this returns true
 * and sets *status. Otherwise progress_resume must take it over. */
bool progress_run_briefly(muster_comm *comm, const struct call *call, uint64_t sequence,
                          muster_status *status);

/* Runs to its end the call that progress_run_briefly left, on the collective queue's thread. */
muster_status progress_resume(muster_comm *comm);

/* Sleeps until the eventfd `wakeup` is signalled, an awaited link is ready, or the time is up.
 * `polled` must have room for count * LIMIT_STRIPES + 1 entries. */
void progress_sleep(int wakeup, struct awaited *awaited, size_t count, struct pollfd *polled,
                    int timeout_ms);
