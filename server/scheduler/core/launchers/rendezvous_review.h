/* Decides when a job's waiting launchers get their ranks, and which of them are refused.
 *
 * While the job has yet to form, they wait until they fill it, together with the nodes that have
 * registered and the processes for which slots are already held. Once it has formed, each gets the
 * holes that are free at once, and its other processes are spares. */
#pragma once

#include "common/base/timer_heap.h"

/* Handles a rendezvous's `review` timer. It places, refuses or informs the waiting launchers, and
 * frees the rendezvous if it is empty. */
void rendezvous_review(struct timer *timer);
