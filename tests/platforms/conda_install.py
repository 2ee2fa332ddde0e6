"""Install conda-forge's Windows packages into a folder: `conda_install.py FOLDER PACKAGE...`."""

import asyncio
import os
import sys
import tempfile

import rattler


async def install(folder, packages):
    channel = os.environ.get("DETECTPP_CONDA_CHANNEL") or "conda-forge"
    windows = rattler.Subdir("win-64")
    with tempfile.TemporaryDirectory() as cache:
        gateway = rattler.Gateway(cache_dir=cache)
        records = await rattler.solve([channel], packages, gateway=gateway, platforms=[windows, "noarch"])
        await rattler.install(records, folder, cache_dir=cache, platform=windows, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
