/* The supervisor process: it runs the phases, cleans up after them, and says how the launch ended.
 * launch.h explains its place among the launcher's processes. */
#pragma once

#include "client/cli/run/launch.h"

/* Runs one attempt, and returns the status for `muster run` to exit with. The front process writes
 * signal numbers to the descriptor `front`; its end of file means that the front has died. */
int supervisor_run(struct launch *launch, int front);
