"""A loopback server for real_services.py. A POST to /MS occupies a slot for MS milliseconds.

The command-line argument is the slot count. /0 returns immediately and occupies no slot.
"""

import asyncio
import runpy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web

EXAMPLE_PATH = Path(__file__).parents[1] / "examples/compression_server.py"
serve_application = runpy.run_path(str(EXAMPLE_PATH))["serve_application"]
executor = ThreadPoolExecutor(int(sys.argv[1]))


async def handle_request(request: web.Request) -> web.Response:
    await request.read()
    if seconds := float(request.match_info["ms"]) / 1000:
        await asyncio.get_running_loop().run_in_executor(executor, time.sleep, seconds)
    return web.Response()


app = web.Application()
app.router.add_post("/{ms}", handle_request)
asyncio.run(serve_application(app, 0))
