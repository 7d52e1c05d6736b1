"""A real service to try `alansim profile` and `alansim live` on. It needs the extra `live`.

POST a body to /zlib, /bz2 or /lzma, and the reply is that body compressed. All three share the
slots, and requests wait for a slot in FIFO order. The server listens on loopback only.
"""

import argparse
import asyncio
import bz2
import lzma
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import web

COMPRESSORS = {
    "zlib": partial(zlib.compress, level=1),
    "bz2": bz2.compress,
    "lzma": partial(lzma.compress, preset=1),
}


def create_application(slot_count: int) -> web.Application:
    # The compressors release the GIL, so each thread is a slot.
    executor = ThreadPoolExecutor(slot_count)

    async def handle_request(request: web.Request) -> web.Response:
        compressor, body = COMPRESSORS[request.match_info["name"]], await request.read()
        reply = await asyncio.get_running_loop().run_in_executor(executor, compressor, body)
        return web.Response(body=reply)

    app = web.Application(client_max_size=100_000_000)
    app.router.add_post(f"/{{name:{'|'.join(COMPRESSORS)}}}", handle_request)
    return app


async def serve_application(app: web.Application, port: int) -> None:
    # As in the simulator, a request leaves the queue when its client disconnects.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print(f"Listening on http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="0 selects any free port")
    parser.add_argument(
        "--slots", type=int, default=1, help="the maximum number of concurrent requests"
    )
    arguments = parser.parse_args()
    try:
        asyncio.run(serve_application(create_application(arguments.slots), arguments.port))
    except KeyboardInterrupt:
        pass
    except (OSError, OverflowError, ValueError) as error:
        parser.error(str(error))
