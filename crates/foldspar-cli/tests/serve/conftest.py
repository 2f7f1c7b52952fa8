"""The tests run the command that `FOLDSPAR_COMMAND` names, or else the workspace's debug build."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from served import Server, Start, serving


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    """Starts a server for one test: `start(MODELS, *FLAGS)`."""
    with ExitStack() as stack:
        yield lambda models, *flags: stack.enter_context(serving(tmp_path, models, *flags))


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """One server for the tests that change nothing in it."""
    with serving(tmp_path_factory.mktemp("shared"), ["double", "lookup", "slow", "echo", "spin"]) as shared:
        yield shared
