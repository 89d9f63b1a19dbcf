/* Jobs, for people to read. */
#pragma once

#include "proto/methods.h"

/* One row for each job. */
void job_table_print_list(Muster__V1__Job *const *jobs, size_t count);

/* A job's state, what it waits for, and one row for each node. */
void job_table_print(const Muster__V1__Job *job);
