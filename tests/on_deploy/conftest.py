import pytest

from tests.kafka.conftest import job
from tests.on_deploy.chart import Helm
from tests.on_deploy.tools import ToolError, find_tool

__all__ = ["job"]


@pytest.fixture(scope="session")
def tool():
    """Gives the path of a program, such as `tool("promtool")`, and installs it on first use."""

    def path_of(name):
        try:
            return find_tool(name)
        except ToolError as error:
            # Never a skip: a green run has to mean that the deployment was tested.
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    return path_of


@pytest.fixture(scope="session")
def helm(tool, tmp_path_factory):
    """Helm with no cluster."""
    return Helm(tool("helm"), tmp_path_factory.mktemp("helm"))
