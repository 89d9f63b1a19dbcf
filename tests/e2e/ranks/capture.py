"""Saves the last bytes of each large packet on an interface, until standard input closes.
Arguments: the interface, the number of bytes, and the file."""

import select
import socket
import sys

ETH_P_ALL, SO_RCVBUFFORCE = 3, 33
MOST_PACKETS = 200_000
HEADERS = 128

interface, length, path = sys.argv[1], int(sys.argv[2]), sys.argv[3]
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link, open(path, "wb") as file:
    link.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    link.bind((interface, ETH_P_ALL))
    print("capturing", flush=True)
    while sys.stdin not in select.select([link, sys.stdin], [], [])[0]:
        packet = link.recv(1 << 17)
        if len(packet) >= HEADERS + length and file.tell() < MOST_PACKETS * length:
            file.write(packet[-length:])
