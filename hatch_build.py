"""Builds the web pages whenever pip builds or installs Signcast."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_NPM = shutil.which("npm")


class WebPagesBuildHook(BuildHookInterface):
    """Runs clients/web/app/build.js with npm or, for a user without Node.js, with Deno's PyPI package."""

    def dependencies(self) -> list[str]:
        """Return the packages that pip adds to the temporary build environment."""
        return [] if _NPM else ["deno>=2.9"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Write clients/web/dist/pages, and add it to the wheel."""
        commands = (
            [[_NPM, "install", "--no-package-lock", "--no-audit", "--no-fund"], [_NPM, "run", "build"]]
            if _NPM
            else [["deno", "install", "--no-lock"], ["deno", "run", "--no-lock", "--allow-all", "build.js"]]
        )
        environment = {"DENO_TLS_CA_STORE": "mozilla,system", **os.environ}  # For a company's proxy.
        for command in commands:
            if subprocess.run(command, cwd=Path(self.root, "clients/web/app"), env=environment).returncode:
                raise RuntimeError(
                    f"cannot build the web pages: {' '.join(command)} failed. It needs access to the npm "
                    "registry; to install without the pages, set HATCH_BUILD_NO_HOOKS=1"
                )
        build_data["artifacts"].append("/clients/web/dist/pages")
