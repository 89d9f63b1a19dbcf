/* Prints a federation's status for people to read. */
#pragma once

#include "muster/v1/federation.pb-c.h"

/* Prints the state, the latest `rows` of the history, and the loss curve. */
void view_print_status(const Muster__V1__FederationStatus *status, size_t rows);

/* Prints a line for each attempt after *attempt, and advances that. It is for output that is not a
 * terminal. */
void view_print_new_attempts(const Muster__V1__FederationStatus *status, uint64_t *attempt);

void view_print_curve(const Muster__V1__FederationStatus *status);
