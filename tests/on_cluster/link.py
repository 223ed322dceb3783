"""A proxy on loopback in front of one broker, which can forget its connections as a NAT does."""

import contextlib
import socket
import struct
import threading


class Link:
    def __init__(self, broker):
        host, port = broker.rsplit(":", 1)
        self._broker = (host, int(port))
        self._server = socket.create_server(("127.0.0.1", 0))
        own_port = self._server.getsockname()[1]
        self.address = f"127.0.0.1:{own_port}"
        # Clients go to the address that the broker names in its answers, so that is rewritten.
        self._names = [host.encode() + struct.pack(">i", number) for number in (int(port), own_port)]
        self._open, self._forgotten = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def forget_connections(self):
        """Nothing passes on those that are open now, and nothing resets them. New ones work."""
        self._forgotten.update(self._open)

    def close(self):
        for end in (self._server, *self._open):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, broker = self._server.accept()[0], socket.create_connection(self._broker)
                self._open += [client, broker]
                for ends in ((client, broker), (broker, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            while len(head := stream.read(4)) == 4:
                frame = head + stream.read(int.from_bytes(head))
                if source not in self._forgotten:
                    sink.sendall(frame.replace(*self._names))
            if source not in self._forgotten:
                sink.shutdown(socket.SHUT_RDWR)
