"""`python -m tests.downloads` fetches ahead of time the programs that tests would fetch on first use."""

from contextlib import suppress

from tests.broker import BrokerError, jars
from tests.on_cluster.apicurio import runner_jar
from tests.on_deploy.tools import CONDA_FORGE, DEBIAN, ToolError, find_tool


def main():
    """A failure is left to the test that needs the program, which tries again and says what to do."""
    with suppress(BrokerError):
        jars()
        runner_jar()
    for name in CONDA_FORGE | DEBIAN:
        with suppress(ToolError):
            find_tool(name)


if __name__ == "__main__":
    main()
