/* Telling launchers how their attempt ended. attempt.h explains attempts. */
#pragma once

#include "server/scheduler/core/model/launcher_data.h"

/* Decides the outcomes that are due, sends them, and frees the attempts that have no launchers. It
 * may free waiting launchers. */
void attempts_review(struct rendezvous *rendezvous);
