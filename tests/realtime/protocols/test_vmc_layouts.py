import numpy as np
from pythonosc.osc_packet import OscPacket

from realtime.protocols.types import Face
from realtime.protocols.vmc_layouts import VmcLayoutCache, VmcRun
from realtime.protocols.vmc_writer import VmcWriter
from signcast import Pose


def test_cached_layouts_match_python_osc(avatar):
    writer, layouts, rng = VmcWriter(avatar), VmcLayoutCache(), np.random.default_rng(3)
    for names in [("abc",), ("abc",), ("abd",), ("abc", "abc"), ("abc",)]:  # the same size, with other names
        pose = Pose(rng.normal(size=(len(avatar.normalized), 4)), rng.normal(size=3))
        for datagram in writer.write(rng.random(), pose, Face(names, rng.random(len(names)))):
            actual = []
            for part in layouts.read(datagram):
                if isinstance(part, VmcRun):
                    actual += [
                        (part.address, [name, *np.frombuffer(row, ">f4").tolist()])
                        for name, row in zip(part.names, part.values, strict=True)
                    ]
                else:
                    actual.append((part.header.address, part.parse_arguments("")))
            assert actual == [
                (timed_message.message.address, timed_message.message.params)
                for timed_message in OscPacket(datagram).messages
            ]
