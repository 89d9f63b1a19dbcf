/* Prints jobs for people to read. */
#pragma once

#include "common/protocol/scheduler/methods.h"

/* Prints one row for each job. */
void job_table_print_list(Muster__V1__Job *const *jobs, size_t count);

/* Prints a job's state, what it waits for, and one row for each node. */
void job_table_print(const Muster__V1__Job *job);

/* Prints the label and the escaped text, unless the text is empty. */
void job_table_print_line(const char *label, const char *text);

/* An enum value in words, such as "scaling out" for JOB_STATE_SCALING_OUT. A value from a later
 * release is given as its number. */
struct word {
    char text[32];
};
struct word job_table_word(const ProtobufCEnumDescriptor *type, unsigned number);
