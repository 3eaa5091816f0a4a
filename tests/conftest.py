from contextlib import ExitStack

import pytest

from support.servers import Cluster, Standalone
from support.sidecar import Sidecar


@pytest.fixture(scope="session")
def shared_standalone():
    with Standalone() as upstream:
        yield upstream


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster() as upstream:
        yield upstream


@pytest.fixture
def standalone(shared_standalone):
    shared_standalone.reset()
    return shared_standalone


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.reset()
    return shared_cluster


@pytest.fixture(params=["standalone", "cluster"])
def upstream(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def keep():
    """Closes what it is given when the test ends, last first."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start(keep):
    """Starts a sidecar in front of anything that has a `url`."""
    return lambda upstream, *settings, **more: keep(Sidecar(upstream.url, *settings, **more))
