"""Timeouts that run out when a test says so, and never because the machine is slow."""

import asyncio

import pytest


@pytest.fixture
async def fast_forward():
    """fast_forward(seconds) moves the clock of the test's event loop ahead. Any thread may call it."""
    loop = asyncio.get_running_loop()

    def move(seconds):
        before = loop.time
        loop.time = lambda: before() + seconds

    return lambda seconds: loop.call_soon_threadsafe(move, seconds)
