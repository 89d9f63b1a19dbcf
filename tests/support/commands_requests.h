/* The scripted rank's experiments with inline starts, callbacks and timeouts. */
#pragma once

#include "tests/support/invocation.h"

/* Runs the experiment that the second word names. Any other name is passed on to
 * commands_groups_run. */
muster_status commands_requests_run(const struct invocation *invocation);
