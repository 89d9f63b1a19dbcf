"""A TCP proxy on loopback that records what passes, and can hold it up or cut it."""

import contextlib
import ctypes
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
        self.drops_answers = False
        self.is_open = threading.Event()
        self.is_open.set()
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
                    arguments = (*pair, self.streams[-1], pair[0] is far)
                    threading.Thread(target=self.pump, args=arguments, daemon=True).start()

    def pump(self, source, sink, record, is_answer):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                record += data
                self.is_open.wait()
                if not (is_answer and self.drops_answers):
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def pause(self):
        self.is_open.clear()

    def resume(self):
        self.is_open.set()

    def swallow(self):
        """Has the kernel drop every packet that comes, as a firewall would."""
        so_attach_filter = 26
        drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
        program = struct.pack("HP", 1, ctypes.addressof(drop_all))
        for connection in self.sockets:
            connection.setsockopt(socket.SOL_SOCKET, so_attach_filter, program)

    def cut(self):
        sockets, self.sockets = self.sockets, []
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self.drops_answers = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.resume()
        self.cut()
