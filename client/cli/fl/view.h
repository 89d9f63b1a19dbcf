/* A federation's status, for people. */
#pragma once

#include "muster/v1/federation.pb-c.h"

/* Its state, the latest `rows` of its history, and the loss curve. */
void view_print_status(const Muster__V1__FederationStatus *status, size_t rows);

/* For output that is no terminal: a line for each attempt after *attempt, which moves on. */
void view_print_new_attempts(const Muster__V1__FederationStatus *status, uint64_t *attempt);

void view_print_curve(const Muster__V1__FederationStatus *status);
