"""A Faust worker that counts records, in a table or in memory, and prints each with the count so far."""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import MutableMapping

import faust
from mode.utils.queues import FlowControlEvent


class KeepQueued(FlowControlEvent):
    """Stops Faust from dropping records after it restores a table. See docs/subscriptions.md."""

    def resume(self) -> None:
        if not self.is_active():
            super().resume()


bootstrap, group, source, store, settings = sys.argv[1:]
app = faust.App(group, broker=f"kafka://{bootstrap}", web_enabled=False, **json.loads(settings))
if store == "table":
    app.flow_control = KeepQueued()
records = app.topic(source, value_serializer="raw")
totals: MutableMapping[str, int] = (
    app.Table("totals", default=int, partitions=2) if store == "table" else defaultdict(int)
)


@app.agent(records)
async def tally(stream: faust.StreamT[bytes]) -> None:
    async for value in stream:
        totals["all"] += 1
        print(f"{value.decode()}:{totals['all']}", flush=True)


asyncio.set_event_loop(app.loop)
worker = faust.Worker(app, loglevel="warning", redirect_stdouts=False, quiet=True)
worker.spinner = None
worker.execute_from_commandline()
