/* Records and prints what `muster doctor` finds. */
#pragma once

#include "client/cli/doctor/doctor.h"

/* Records the outcome of one check, and keeps doctor->worst up to date. */
PRINTF_LIKE(4)
void doctor_add_finding(struct doctor *doctor, enum outcome outcome, const char *subject,
                        const char *format, ...);

void doctor_print(const struct doctor *doctor, bool is_json);

/* Returns the object's string under `key`, or an empty string if it has none. */
const char *doctor_text_of(const json_t *object, const char *key);
