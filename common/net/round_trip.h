/* A connection's round trip, as the kernel has measured it. */
#pragma once

#include <stdint.h>

/* Gives the shortest round trip that the connection has had, or 0 for a socket that is not TCP. */
int64_t socket_least_round_trip_us(int fd);
