/* The checks of `muster doctor` that one host can make without the other ranks. */
#pragma once

#include "client/cli/doctor/doctor.h"
#include "common/protocol/scheduler/methods.h"

/* Makes all of these checks. Returns false if the scheduler was not reached. */
bool doctor_check_host(struct doctor *doctor);

/* Returns the latest run of the doctor's job, or NULL. doctor->query owns the result. */
const Muster__V1__Job *doctor_find_run(struct doctor *doctor, muster_error *error);
