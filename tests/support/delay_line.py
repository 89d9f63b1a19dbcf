"""A long cable between two network namespaces, for kernels that lack netem.

Usage: delay_line.py MILLISECONDS. It makes the devices far1 and far2, prints a line, and then
passes each packet from one to the other after that delay, until its standard input ends.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_PREFIX = 0x1001


def open_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN_WITHOUT_PREFIX))
    return device


def main() -> None:
    delay_s = float(sys.argv[1]) / 1000
    first, second = open_device("far1"), open_device("far2")
    under_way: collections.deque[tuple[float, int, bytes]] = collections.deque()
    print("ready", flush=True)
    while True:
        wait_s = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
        ready = select.select([0, first, second], [], [], wait_s)[0]
        if 0 in ready:
            return
        for source in ready:
            target = second if source == first else first
            under_way.append((time.monotonic() + delay_s, target, os.read(source, 1 << 16)))
        while under_way and under_way[0][0] <= time.monotonic():
            # A device that is not up yet drops its packets.
            with contextlib.suppress(OSError):
                os.write(*under_way.popleft()[1:])


if __name__ == "__main__":
    main()
