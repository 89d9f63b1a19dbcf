"""A TCP proxy on loopback that records what passes, and can cut its connections."""

import contextlib
import socket
import struct
import threading


class Proxy:
    """Without a target, it forwards to its own port number on 127.0.0.2."""

    def __init__(self, target=None):
        self.listener = socket.create_server(("127.0.0.1", 0))
        port = self.listener.getsockname()[1]
        self.address = f"127.0.0.1:{port}"
        self.target = target or f"127.0.0.2:{port}"
        self.streams = []
        self.sockets = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                host, port = self.target.split(":")
                far = socket.socket()
                if far.connect_ex((host, int(port))) != 0:
                    near.close()
                    far.close()
                    continue
                self.sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    self.streams.append(bytearray())
                    arguments = (*pair, self.streams[-1])
                    threading.Thread(target=self.pump, args=arguments, daemon=True).start()

    @staticmethod
    def pump(source, sink, record):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                record += data
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        sockets, self.sockets = self.sockets, []
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()
