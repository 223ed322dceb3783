"""A proxy on loopback in front of the brokers. It can be slow, go dark, or forget connections like a NAT."""

import contextlib
import socket
import struct
import threading
import time


class Link:
    def __init__(self, brokers):
        self.bytes_per_s = None
        """For each connection."""
        self.is_dark = False
        """Nothing passes meanwhile, and nothing is lost."""
        self._open, self._forgotten = set(), set()
        self._servers, self._names = [], []
        for broker in brokers.split(","):
            host, port = broker.rsplit(":", 1)
            server = socket.create_server(("127.0.0.1", 0))
            self._servers.append(server)
            # Clients go to the address that a broker names in its answers, so that is rewritten.
            ports = int(port), server.getsockname()[1]
            self._names.append([host.encode() + struct.pack(">i", number) for number in ports])
            threading.Thread(target=self._accept, args=(server, (host, int(port))), daemon=True).start()
        self.address = ",".join(f"127.0.0.1:{server.getsockname()[1]}" for server in self._servers)

    def forget_connections(self):
        """Nothing passes on those that are open now, and nothing resets them. New ones work."""
        self._forgotten.update(self._open)

    def close(self):
        for end in (*self._servers, *self._open):
            _hang_up(end)

    def _accept(self, server, address):
        with contextlib.suppress(OSError):
            while True:
                client = server.accept()[0]
                try:
                    broker = socket.create_connection(address)
                except OSError:
                    client.close()
                    continue
                self._open |= {client, broker}
                for ends in ((client, broker), (broker, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while len(head := stream.read(4)) == 4:
                frame = head + stream.read(int.from_bytes(head))
                if rate := self.bytes_per_s:
                    time.sleep(len(frame) / rate)
                while self.is_dark:
                    time.sleep(0.1)
                for names in self._names:
                    frame = frame.replace(*names)
                if source not in self._forgotten:
                    sink.sendall(frame)
        if source not in self._forgotten:
            _hang_up(sink)
            self._open.discard(sink)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
