"""A pod's application for comparing shadows: a small shop on port 8080.

Its responses hold timestamps, random ids and a shuffled list. The first argument seeds those, and each further one
plants a regression: price, items, slow, status, errors, rare or hostile.
"""

import gzip
import json
import random
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

SEED, *REGRESSIONS = sys.argv[1:]


def piped_through(program: str) -> Callable[[bytes], bytes]:
    return lambda data: subprocess.run([program, "-c"], input=data, stdout=subprocess.PIPE, check=True).stdout


ENCODERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": piped_through("brotli"),
    "zstd": piped_through("zstd"),
}


def order(number: int, noise: random.Random) -> dict[str, object]:
    items = [{"sku": f"item-{index}", "price": 3 * index + number % 7} for index in range(6)]
    noise.shuffle(items)
    return {
        "id": number,
        "total": (45 + number % 7) * (100 if "price" in REGRESSIONS else 1),
        "currency": "USD" if "rare" in REGRESSIONS and random.Random(number).random() < 0.01 else "EUR",
        "items": items,
        "requestId": f"{noise.getrandbits(64):016x}",
        "time": time.time(),
    }


def catalogue(count: int, noise: random.Random) -> dict[str, object]:
    """The same for all, but for the order of its keys."""
    products = [{"name": f"product {n}", "code": f"{n * 2654435761 % 2**32:x}"} for n in range(count)]
    fields: list[tuple[str, object]] = [("products", products[:-2] if "items" in REGRESSIONS else products)]
    fields += [("page", 1), ("sorted", True)]
    noise.shuffle(fields)
    return dict(fields)


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        target = urlsplit(self.path)
        noise = random.Random(f"{SEED} {self.path}")
        query = dict(parse_qsl(target.query))
        match target.path.split("/")[1:]:
            case ["orders", number]:
                self.reply(200, order(int(number), noise))
            case ["catalogue"]:
                self.reply(200, catalogue(int(query.get("count", 10)), noise), indent=noise.choice([None, 1]))
            case ["search"]:
                time.sleep(0.2 if "slow" in REGRESSIONS else 0.02)
                self.reply(200, {"hits": []})
            case ["admin"]:
                self.reply(404 if "status" in REGRESSIONS else 403, {"error": "no"})
            case ["account"]:
                self.reply(200 if "Authorization" in self.headers else 401, {})
            case ["events"]:
                self.send_chunks(200, {"Content-Type": "text/event-stream"}, self.events())
            case _:
                echo = {self.headers.get("X-Key", "key"): self.headers.get("X-Value", "value")}
                self.reply(200, {key: value + "!" * ("hostile" in REGRESSIONS) for key, value in echo.items()})

    def do_POST(self) -> None:
        number = int(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(500 if "errors" in REGRESSIONS and number % 20 == 7 else 201, {"id": number})

    def events(self) -> Iterator[bytes]:
        for _ in range(20):
            yield b"data: tick\n\n"
            time.sleep(1)

    def reply(self, status: int, document: object, indent: int | None = None) -> None:
        """Sends JSON in the encoding that is asked for, and then in chunks."""
        encoding = self.headers.get("Accept-Encoding")
        body = json.dumps(document, indent=indent).encode()
        headers = {"Content-Type": "application/json"}
        if encoding is None:
            self.send_head(status, headers | {"Content-Length": str(len(body))})
            self.wfile.write(body)
        else:
            body = ENCODERS[encoding](body)
            chunks = (body[at : at + 3000] for at in range(0, len(body), 3000))
            self.send_chunks(status, headers | {"Content-Encoding": encoding}, chunks)

    def send_chunks(self, status: int, headers: dict[str, str], chunks: Iterator[bytes]) -> None:
        self.send_head(status, headers | {"Transfer-Encoding": "chunked"})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self) -> None:
        """Unlike the inherited one, this looks up no name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that leaves is no error."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            print(repr(sys.exc_info()[1]), flush=True)


server = Server(("", 8080), Shop)
print("listening", flush=True)
server.serve_forever()
