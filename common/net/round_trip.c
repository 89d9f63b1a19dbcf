#include "common/net/round_trip.h"

/* glibc's tcp_info lacks the field, and its header cannot be included beside the kernel's. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

int64_t socket_least_round_trip_us(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt != UINT32_MAX ? info.tcpi_min_rtt : 0;
}
