"""Archives on a real server on loopback."""

import hashlib
import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest import mock


class _Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, outputfile):
        outputfile.write(source.read(10 if self.path.endswith("?cut") else -1))


@contextmanager
def serving(archive):
    """Yield the `url` and `sha256` of a file. With "?cut" after the address, the connection breaks."""
    handler = partial(_Handler, directory=archive.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server, mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
            yield {"url": url, "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
        finally:
            server.shutdown()
