/* What the kernel has measured of a TCP connection. Both give 0 for any other socket. */
#pragma once

#include <stdint.h>

/* Gives the shortest round trip that the connection has had. */
int64_t socket_least_round_trip_us(int fd);

/* Gives the latest rate at which sent bytes were acknowledged. Single readings vary widely. */
uint64_t socket_delivery_bytes_per_s(int fd);
