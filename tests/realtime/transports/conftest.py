import pytest

from tests.support.servers import open_udp_listener


@pytest.fixture
def sender(server):
    """A UDP socket connected to the first OSC port of the module's `server`."""
    with open_udp_listener() as sender:
        sender.connect(("127.0.0.1", server.osc_ports[0]))
        yield sender
