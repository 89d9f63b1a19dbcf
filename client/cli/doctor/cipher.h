/* The check of `muster doctor` that times the cipher of TLS links. */
#pragma once

#include "client/cli/doctor/doctor.h"

/* Takes about 20 ms of one core. It needs neither a scheduler nor certificates. */
void doctor_check_cipher(struct doctor *doctor);
