"""Find the programs that tests need, and install the missing ones.

`make test` runs this module before pytest.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

DEBIAN_PACKAGES = {
    "ssh-keygen": "openssh-client",
    "age": "age",
    "chromium": "chromium",
    "initdb": "postgresql",
    "mariadbd": "mariadb-server",
    "nginx": "nginx-light",
    "openssl": "openssl",
    "pgbouncer": "pgbouncer",
    "redis-server": "redis-server",
}


class MissingProgram(Exception):
    """A program is not installed. A test or fixture that raises this is skipped."""


def find_program(name):
    """Return the path of a program, or raise `MissingProgram` saying how to install it."""
    if path := _locate(name):
        return path
    if name in DEBIAN_PACKAGES:
        command = f"sudo apt-get install {DEBIAN_PACKAGES[name]}"
    else:
        command = f"{sys.executable} -m pip install {name}"
    raise MissingProgram(f"{name} is not installed. Install it with: {command}")


def _locate(name):
    # Debian keeps PostgreSQL's server programs, and /usr/sbin, off an ordinary user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path(), *postgres, "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


@contextmanager
def _system_services_held_back():
    """Have Debian leave new services stopped, unless the machine has a policy of its own."""
    policy = Path("/usr/sbin/policy-rc.d")
    if policy.exists():
        yield
        return
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    try:
        yield
    finally:
        policy.unlink()


def _install_debian_packages(packages):
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    install = ["apt-get", "install", "-qq", "--no-install-recommends", *packages]
    with _system_services_held_back():
        subprocess.run(["apt-get", "update", "-qq"], env=env, check=False)
        subprocess.run(install, env=env, check=False)


def install_missing():
    """Install what can be installed, and name what tests will be skipped for."""
    packages = [package for name, package in DEBIAN_PACKAGES.items() if not _locate(name)]
    if packages and shutil.which("apt-get") and os.geteuid() == 0:
        _install_debian_packages(packages)
    if not _locate("uwsgi"):
        # It has no wheels and needs a C compiler, so it stays out of the `dev` extra.
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "uwsgi"], check=False)
    for name in [*DEBIAN_PACKAGES, "uwsgi"]:
        try:
            find_program(name)
        except MissingProgram as missing:
            print(f"Some tests will be skipped: {missing}")


if __name__ == "__main__":
    install_missing()
