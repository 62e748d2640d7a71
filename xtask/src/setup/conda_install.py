"""Installs a package of conda-forge where there is no micromamba. The arguments are the package and the folder."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve  # type: ignore


async def main(package: str, folder: str) -> None:
    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


asyncio.run(main(sys.argv[1], sys.argv[2]))
# Python's own shutdown sometimes aborts, since rattler's threads are still running.
os._exit(0)
