import pytest

from tests.lab.door import give_a_door


@pytest.fixture
def url(local):
    """Of a door that the host file has, and that has not been provisioned yet."""
    return give_a_door(local)
