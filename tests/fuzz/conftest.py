import pytest
from parties.world import World


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"), patients=100, patient="id", epsilon=1000.0)
