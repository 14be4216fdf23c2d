"""A TCP relay that holds everything for a while in each direction, as a long link would."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def delaying(round_trip: float) -> Iterator[Callable[[str, int], int]]:
    """Gives a function that opens a loopback port to an address and port."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                loop.call_later(round_trip / 2, sink.write, data)
        loop.call_later(round_trip / 2, sink.close)

    def relay_to(address: str, port: int) -> int:
        async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await asyncio.sleep(round_trip)  # the handshake's
            far_reader, far_writer = await asyncio.open_connection(address, port)
            await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

        server = asyncio.run_coroutine_threadsafe(asyncio.start_server(connected, "127.0.0.1", 0), loop).result()
        return server.sockets[0].getsockname()[1]

    try:
        yield relay_to
    finally:
        loop.call_soon_threadsafe(loop.stop)
