"""MariaDB and slurmdbd on the head node."""

from __future__ import annotations

from lab.access import Access
from lab.settings import USERS
from lab.support import wait_for

ACCOUNT = "research"

_OPTIONS = ["--no-defaults", "--user=root", "--datadir=/run/mariadb", "--innodb-log-file-size=16M"]


def start(lab: Access) -> None:
    def answers(*argv: str) -> bool:
        return lab.run(argv, user="root", check=False).returncode == 0

    lab.run(["mkdir", "/run/mariadb", "/run/mysqld"], user="root")
    # slurmdbd needs the system tables for its stored procedures, or it loses associations in silence.
    lab.run(["mariadb-install-db", *_OPTIONS, "--skip-test-db", "--skip-name-resolve"], user="root")
    # Only the head node's own loopback reaches the server.
    lab.spawn(["mariadbd", *_OPTIONS, "--skip-grant-tables", "--bind-address=127.0.0.1"])
    wait_for(lambda: answers("mariadb-admin", "ping"), "MariaDB", timeout=60)
    # slurmdbd would make the database itself, but with MariaDB 11.8.9's client it dies after doing so.
    lab.run(["mariadb-admin", "create", "slurm_acct_db"], user="root")
    lab.run(["chown", "slurm:", "/etc/slurm/slurmdbd.conf"], user="root")
    lab.run(["chmod", "600", "/etc/slurm/slurmdbd.conf"], user="root")
    lab.spawn(["slurmdbd", "-D"])
    wait_for(lambda: answers("sacctmgr", "show", "cluster"), "slurmdbd", timeout=60, every=0.3)


def add_users(lab: Access) -> None:
    """Needs slurmctld to have started, which registers the cluster."""
    lab.run(["sacctmgr", "-i", "add", "account", ACCOUNT], user="root")
    lab.run(["sacctmgr", "-i", "add", "user", ",".join(USERS), f"account={ACCOUNT}"], user="root")
