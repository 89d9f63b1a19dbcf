/* The scripted rank's experiments with tagged messages, devices, splits and instances. */
#pragma once

#include "tests/support/invocation.h"

/* Runs the experiment that the second word names. Any other name aborts the program. */
muster_status commands_groups_run(const struct invocation *invocation);
