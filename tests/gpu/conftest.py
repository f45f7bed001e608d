import pytest

from tuner.devices import nvidia
from tuner.devices.device import Unreadable


@pytest.fixture(scope="session", autouse=True)
def first_card():
    try:
        cards = nvidia.VENDOR.read({})
    except Unreadable as problem:
        pytest.skip(str(problem))
    return cards[0] if cards else pytest.skip("there is no NVIDIA card here, or no driver for it")
