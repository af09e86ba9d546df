import asyncio
import gc

import pytest


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def one_loop():
    """Frameworks leave their clients to be closed when collected, which needs the loop that they were used on."""
    yield
    gc.collect()
    await asyncio.sleep(0.05)
