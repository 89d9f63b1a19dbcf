/* systemd's readiness protocol: one datagram to the socket that NOTIFY_SOCKET names. */
#pragma once

#include "common/base/error.h"

/* Succeeds at once without that variable. Waits up to two seconds for room in the queue. */
muster_status notify_manager(const char *state, muster_error *error);
