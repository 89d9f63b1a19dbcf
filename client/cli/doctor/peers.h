/* Tests every pair of ranks. All that the ranks tell each other goes through the scheduler, since
 * any link may be the one that is broken. */
#pragma once

#include "client/cli/doctor/doctor.h"

/* Joins the other ranks, tests the links between them, and records the findings. */
void doctor_check_peers(struct doctor *doctor);
