#include "common/net/tcp_estimates.h"

/* glibc's tcp_info lacks these fields, and its header cannot be included beside the kernel's. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

static struct tcp_info read_info(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

int64_t socket_least_round_trip_us(int fd)
{
    const uint32_t least_us = read_info(fd).tcpi_min_rtt;
    return least_us != UINT32_MAX ? least_us : 0;
}

uint64_t socket_delivery_bytes_per_s(int fd)
{
    return read_info(fd).tcpi_delivery_rate;
}
