/* Turns an algorithm's rounds into the executor's window of transfers. */
#pragma once

#include "client/executor/executor_state.h"

/* Empties the window, and fills it with the call's moves from that position on. */
void window_start(struct executor *executor, struct call_position from);

/* Adds the transfers of the next rounds, for as long as the window has room for a whole round. */
void window_fill(struct executor *executor);
