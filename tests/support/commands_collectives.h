/* The scripted rank's experiments with collectives. */
#pragma once

#include "tests/support/invocation.h"

/* Runs the experiment that the second word names. Any other name is passed on to
 * commands_requests_run. */
muster_status commands_collectives_run(const struct invocation *invocation);
