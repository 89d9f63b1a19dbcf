/* systemd's readiness protocol: one datagram to the socket that NOTIFY_SOCKET names. */
#pragma once

#include "common/base/error.h"

/* Sends `state` to the service manager, waiting up to two seconds for room in its queue. Succeeds
 * at once if NOTIFY_SOCKET is not set. */
muster_status notify_manager(const char *state, muster_error *error);
