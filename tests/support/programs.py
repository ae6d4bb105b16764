"""The programs that tests need beyond Python's and npm's packages. Run as a module, it installs what is missing."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gql_server.base import programs

# The headless shell has no windows or toolbars to draw, and takes a third less CPU time.
CHROMIUM_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
DEBIAN_PACKAGES = {"chromium": ["chromium-headless-shell"], "patroni": ["patroni", "python3-etcd", "etcd-server"]}


def chromium():
    """The machine's. None stands for Playwright's own."""
    return next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)


def firefox():
    """Only `pytest --firefox` needs it, so it is not installed with the others."""
    return shutil.which("firefox-esr") or shutil.which("firefox")


def pgbouncer():
    return next(programs.find("pgbouncer", [Path("/usr/sbin")]), None)


def nginx():
    return next(programs.find("nginx", [Path("/usr/sbin")]), None)


def patroni():
    return shutil.which("patroni")


def etcd():
    return programs.find_or_install("etcd", "etcd=3")


def _unpack_debian(name):
    """Without root: unpacks the package, and the libraries that the machine lacks, into the cache."""
    prefix = programs.cache_dir() / name
    (prefix / "bin").mkdir(parents=True, exist_ok=True)
    plan = subprocess.check_output(["apt-get", "-s", "install", "--no-install-recommends", name], text=True)
    libraries = re.findall(r"^Inst (lib\S+)", plan, re.MULTILINE)
    subprocess.run(["apt-get", "download", name, *libraries], cwd=prefix, check=True)
    for package in prefix.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, prefix], check=True)
    library_path = os.pathsep.join(map(str, prefix.glob("usr/lib/*-linux-*")))
    launcher = prefix / "bin" / name
    launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{library_path}" exec "{prefix}/usr/sbin/{name}" "$@"\n')
    launcher.chmod(0o755)
    (prefix / programs.COMPLETE).touch()


def install_missing():
    missing = [program.__name__ for program in (chromium, pgbouncer, nginx, patroni) if not program()]
    has_apt = shutil.which("apt-get")
    if missing and has_apt and os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        packages = (package for name in missing for package in DEBIAN_PACKAGES.get(name, [name]))
        install = ["apt-get", "install", "-qqy", "--no-install-recommends", *packages]
        subprocess.run(install, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)
        return
    if "chromium" in missing:
        subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True)
    for name in sorted(set(missing) - {"chromium"}):
        if has_apt and name not in DEBIAN_PACKAGES:
            _unpack_debian(name)
        else:
            print(f"{name} is missing, so its tests will fail. Install it with your package manager.", file=sys.stderr)


if __name__ == "__main__":
    install_missing()
