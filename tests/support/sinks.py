"""A frame sink that records what it is sent, and helpers for a server on the test's own event loop."""

import asyncio

from realtime.protocols.types import Frame
from realtime.runtime import clock
from realtime.streaming.frame_sink import OutputConfig, SinkCost
from realtime.streaming.source_handle import SourceHandle
from signcast import Pose


class RecordingSink:
    """Subscribes to `stream` with `OutputConfig(*config)`."""

    cost, encode = SinkCost(0, 0), staticmethod(id)

    def __init__(self, stream, *config):
        self.frames, self.avatars, self.errors = [], [], []
        self.send_avatar = self.avatars.append
        stream.subscribe(self, OutputConfig(*config), on_evicted=self.errors.append)

    def send_status(self, *status):
        pass

    def send_frame(self, frame, encoded):
        self.frames.append(frame)


def start_source(registry, name, clip):
    """Claim the stream `name`, and return a function that publishes a frame of `clip` by its index."""
    stream = registry.get_or_create_stream(name)
    stream.claim(SourceHandle(clip.rig), clock.now())

    def publish_frame(index):
        pose = Pose(clip.rotations[index % len(clip)], clip.root[index % len(clip)])
        registry.scheduler.publish(stream, [Frame.from_pose(index / 60, pose)])

    return publish_frame


async def yield_until(predicate):
    """Run the event loop until `predicate()` is true, for at most 20 s."""
    async with asyncio.timeout(20):
        while not predicate():
            await asyncio.sleep(0)
