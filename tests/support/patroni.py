"""A real cluster of three Postgres nodes under Patroni and etcd, on loopback."""

import asyncio
import json
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from signal import SIGKILL

import asyncpg
import httpx2

from gql_server.testing.waiting import eventually
from tests.support import programs

PATIENCE = 120


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def _start(command, log_path):
    """Neither Patroni nor Postgres runs as root."""
    account = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid} if os.geteuid() == 0 else {}
    with log_path.open("a") as log:
        env = {"PATH": os.defpath, "HOME": str(log_path.parent)}
        return subprocess.Popen(command, cwd=log_path.parent, env=env, stdout=log, stderr=log, **account)


class Node:
    def __init__(self, name, directory, port, api_port):
        self.name, self.port, self.api = name, port, f"http://127.0.0.1:{api_port}"
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self.data_dir, self.config_path = directory / name, directory / f"{name}.yml"
        self.log_path = directory / f"{name}.log"
        self._patroni = None

    def start(self):
        self._patroni = _start([programs.patroni(), self.config_path], self.log_path)

    def signal(self, number):
        """Sends it to Patroni and to all of its Postgres, as if to the machine."""
        if self._patroni.poll() is not None:
            return
        self._patroni.send_signal(number)
        with suppress(FileNotFoundError, ProcessLookupError):
            postmaster = int((self.data_dir / "postmaster.pid").read_text().split()[0])
            children = subprocess.run(["pgrep", "-P", str(postmaster)], capture_output=True, check=False).stdout
            for pid in (postmaster, *map(int, children.split())):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        if number == SIGKILL:
            self._patroni.wait()
            # Where nothing reaps orphans, the dead postmaster would pass for a living one.
            (self.data_dir / "postmaster.pid").unlink(missing_ok=True)

    async def answer(self, sql):
        """The statement's value, or None if the node does not give one."""
        with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            connection = await asyncpg.connect(self.url, timeout=2)
            try:
                return await connection.fetchval(sql)
            finally:
                connection.terminate()
        return None


class Cluster:
    def __init__(self, nodes):
        self.nodes = nodes
        self.hosts = ",".join(f"127.0.0.1:{node.port}" for node in nodes)

    async def _ask(self, node, method, path, **options):
        async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=PATIENCE) as http:
            return await http.request(method, node.api + path, **options)

    async def primary_and_standby(self):
        """Waits until all nodes run and one is a synchronous standby."""

        async def roles():
            with suppress(httpx2.TransportError):
                members = (await self._ask(self.nodes[0], "GET", "/cluster")).json()["members"]
                by_name = {node.name: node for node in self.nodes}
                found = {member["role"]: by_name[member["name"]] for member in members}
                assert {"leader", "sync_standby"} <= found.keys(), members
                streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
                assert await found["leader"].answer(streaming) == len(self.nodes) - 1
                return found["leader"], found["sync_standby"]
            return None

        return await eventually(roles, PATIENCE)

    async def switch_over(self, primary, standby):
        response = await self._ask(
            primary, "POST", "/switchover", json={"leader": primary.name, "candidate": standby.name}
        )
        assert response.status_code == 200, response.text


@asynccontextmanager
async def patroni_cluster(bin_dir, dcs):
    """`dcs` is Patroni's section `bootstrap.dcs`."""
    assert programs.patroni(), "Install Patroni, with its client for etcd."
    directory = Path(tempfile.mkdtemp(prefix="gql-server-patroni-", dir="/tmp"))
    if os.geteuid() == 0:
        shutil.chown(directory, "nobody")
    etcd_port, peer_port, *ports = _free_ports(8)
    client, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    urls = {"listen-client": client, "advertise-client": client, "listen-peer": peer, "initial-advertise-peer": peer}
    flags = [f"--{name}-urls={url}" for name, url in urls.items()]
    etcd = _start([programs.etcd(), f"--initial-cluster=default={peer}", *flags], directory / "etcd.log")
    nodes = [Node(f"node{n}", directory, ports[n], ports[n + 3]) for n in range(3)]
    try:
        for node in nodes:
            api, address = node.api.removeprefix("http://"), f"127.0.0.1:{node.port}"
            config = {
                "scope": "gql",
                "name": node.name,
                "restapi": {"listen": api, "connect_address": api},
                "etcd3": {"host": f"127.0.0.1:{etcd_port}"},
                "watchdog": {"mode": "off"},
                "bootstrap": {"dcs": dcs, "initdb": [{"encoding": "UTF8"}, {"locale": "C.UTF-8"}, "no-sync"]},
                "postgresql": {
                    "listen": address,
                    "connect_address": address,
                    "data_dir": str(node.data_dir),
                    "bin_dir": str(bin_dir),
                    "pgpass": f"{node.data_dir}.pgpass",
                    "authentication": {role: {"username": "postgres"} for role in ("superuser", "replication")},
                    "basebackup": [{"checkpoint": "fast"}, "no-sync"],
                    "pg_hba": [f"host {name} all 127.0.0.1/32 trust" for name in ("all", "replication")],
                    "parameters": {"unix_socket_directories": str(directory), "fsync": "off"},
                },
            }
            node.config_path.write_text(json.dumps(config))
            node.start()
        cluster = Cluster(nodes)
        await cluster.primary_and_standby()
        yield cluster
    finally:
        for node in nodes:
            node.signal(SIGKILL)
            print(f"--- {node.name}\n", *node.log_path.read_text().splitlines(keepends=True)[-40:])
        etcd.kill()
        await asyncio.to_thread(etcd.wait)
        shutil.rmtree(directory, ignore_errors=True)
