/* The scripted rank's calls for steps, events and the job's services. */
#pragma once

#include "tests/support/invocation.h"

/* Runs the command that the second word names. Any other name aborts the program. */
muster_status commands_job_run(const struct invocation *invocation);
