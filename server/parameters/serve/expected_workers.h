/* Asking the scheduler which workers a step should wait for. */
#pragma once

#include "common/base/error.h"
#include "server/parameters/serve/server_state.h"

/* Stops expecting the unconnected workers that have left the job or freed their handles. With
 * `is_first_time`, it also begins to expect all the others. It blocks, so call it without the
 * server's mutex. */
muster_status expected_workers_refresh(struct parameter_server *server, bool is_first_time,
                                       muster_error *error);
