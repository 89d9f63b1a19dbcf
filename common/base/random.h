/* Unguessable bytes, from OpenSSL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Leases, incarnations and communicator keys are 128 bits in hexadecimal. */
enum {
    TOKEN_DIGITS = 32
};

/* Returns false if the system cannot supply random bytes. */
bool random_fill(void *bytes, size_t size);

/* Writes `digits` random hexadecimal digits and a terminator. `digits` must be even, and at most
 * TOKEN_DIGITS. */
bool random_hex(char *to, size_t digits);
