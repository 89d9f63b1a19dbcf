/* Turns an algorithm's rounds into the executor's window of transfers. window.c also defines
 * executor_start. */
#pragma once

#include "client/executor/executor.h"

/* Adds the transfers of the next rounds, for as long as the window has room for a whole round. */
void window_fill(struct executor *executor);
