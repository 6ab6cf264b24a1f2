import pytest

from tests.support.servers import run_test_server


@pytest.fixture(scope="module")
def server(avatar):
    with run_test_server({"avatar": avatar}) as server:
        yield server


@pytest.fixture
def url(server, request):
    return server.get_url(f"s{abs(hash(request.node.name))}")
