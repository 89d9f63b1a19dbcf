/* Combines the ranks' reports on their links, and says what to fix. */
#pragma once

#include "client/cli/doctor/doctor.h"

/* Merges one rank's report into doctor->links. Reports must come in order of rank. */
void doctor_take_report(struct doctor *doctor, int32_t rank, const json_t *report);

/* Turns the merged reports into findings. */
void doctor_diagnose_links(struct doctor *doctor);
