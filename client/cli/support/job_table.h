/* Jobs, for people to read. */
#pragma once

#include "common/protocol/scheduler/methods.h"

/* One row for each job. */
void job_table_print_list(Muster__V1__Job *const *jobs, size_t count);

/* A job's state, what it waits for, and one row for each node. */
void job_table_print(const Muster__V1__Job *job);

/* The label and the escaped text, unless that is empty. */
void job_table_print_line(const char *label, const char *text);

/* "scaling out" for JOB_STATE_SCALING_OUT; the number, for a value from a later release. */
struct word {
    char text[32];
};
struct word job_table_word(const ProtobufCEnumDescriptor *type, unsigned number);
