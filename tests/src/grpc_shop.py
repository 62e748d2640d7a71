"""gRPC's C core as a server and as a client, with messages that are encoded by hand.

`serve [REGRESSION...]` serves `shop.Shop` on port 8080, with the regressions price and status.
`call ADDRESS PATH COUNT` makes that many calls on one channel, a hundred at a time, and prints each status.
"""

import random
import struct
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc  # type: ignore

COMMAND, *ARGUMENTS = sys.argv[1:]
# Between two C cores, this is sent without base64.
RAW = ("x-raw-bin", b"\0\xff\n\0")


def number(field: int, value: int) -> bytes:
    """A `fixed64` field."""
    return struct.pack("<BQ", field << 3 | 1, value)


def nested(field: int, data: bytes) -> bytes:
    """A field with a text or a message of under 128 bytes."""
    return bytes([field << 3 | 2, len(data)]) + data


def order(request: bytes, context: Any) -> bytes:
    """Field 2 is an id and 3 the time, and the items in 4 are shuffled. Each has a name in 1 and a price in 2."""
    prices = {b"tea": 45000 if "price" in ARGUMENTS else 450, b"cup": 900, b"pot": 2100}
    items = [nested(4, nested(1, name) + number(2, price)) for name, price in prices.items()]
    random.shuffle(items)
    context.set_compression(random.choice([grpc.Compression.NoCompression, grpc.Compression.Gzip]))
    note = nested(5, b"thank you " * 12) + nested(6, dict(context.invocation_metadata())["x-raw-bin"])
    return request + nested(2, str(uuid.uuid4()).encode()) + number(3, time.time_ns()) + b"".join(items) + note


def refund(_: bytes, context: Any) -> None:
    context.abort(grpc.StatusCode.NOT_FOUND if "status" in ARGUMENTS else grpc.StatusCode.PERMISSION_DENIED, "no")


def track(request: bytes, _: Any) -> Iterator[bytes]:
    return (request + number(2, step) for step in range(3))


def serve() -> None:
    methods = {
        "Order": grpc.unary_unary_rpc_method_handler(order),
        "Refund": grpc.unary_unary_rpc_method_handler(refund),
        "Track": grpc.unary_stream_rpc_method_handler(track),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("shop.Shop", methods)])
    server.add_insecure_port("[::]:8080")
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def call(address: str, path: str, count: int) -> None:
    def status(replies: Any) -> str:
        try:
            list(replies)
        except grpc.RpcError:
            pass
        return str(replies.code().name)

    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        method = channel.unary_stream(path)
        for first in range(0, count, 100):
            texts = [f"call {at}" for at in range(first, min(first + 100, count))]
            calls = [method(nested(1, text.encode()), timeout=600, metadata=[("x-call", text), RAW]) for text in texts]
            print(*map(status, calls), sep="\n")


if COMMAND == "serve":
    serve()
else:
    call(ARGUMENTS[0], ARGUMENTS[1], int(ARGUMENTS[2]))
