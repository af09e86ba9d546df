"""Throwaway database servers on loopback, and a relay to put in front of one. For tests and benchmarks.

    with Postgres() as server:
        store = open_store(server.fresh_url())

A server keeps its port and its data through `kill` and `restart`. `Missing` is raised if its program is not installed.
"""

import glob
import itertools
import os
import pwd
import random
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

HOST = "127.0.0.1"
PASSWORD = "not-for-logs"
_names = (f"store{number}" for number in itertools.count())


class Missing(Exception):
    pass


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    folders.append(str(Path(__file__).parents[1] / ".tools/valkey/bin"))
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise Missing(f"{name} is not installed (.ci/run installs all that the tests need)")


def free_port():
    """Pick from below the ephemeral range, so that no outgoing connection takes the port during a restart."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, random.SystemRandom().randrange(10_000, 32_000)))
            return probe.getsockname()[1]


def wait_until(is_done, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}")
        time.sleep(0.02)


class Server:
    """One program in a temporary folder. Subclasses give `prepare`, which returns its command, and `is_ready`."""

    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.port, self.process = free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="backstory-server-"))
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL and PgBouncer refuse to run as root
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        try:
            self._command = [str(word) for word in self.prepare()]
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def run(self, *command):
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self._account)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log, **self._account)
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), self._command[0])
        if self.process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self):
        self._end(self.stop_signal)

    def kill(self):
        """Crash: nothing is flushed and no client is told."""
        self._end(signal.SIGKILL)

    def restart(self):
        self.kill()
        self.start()

    def _end(self, how):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()


class Postgres(Server):
    """Pass `fsync=True` to measure. Without it the data still outlives `kill`."""

    stop_signal = signal.SIGQUIT

    def __init__(self, fsync=False):
        self.fsync = fsync

    def prepare(self):
        self.write("password", PASSWORD)
        self.run(program("initdb"), "data", "-Utester", "--pwfile=password", "-Apassword", "-EUTF8", "--locale=C", "-N")
        settings = [f"--fsync={self.fsync}", "--max_connections=300"]
        return [program("postgres"), "-D", "data", "-h", HOST, "-p", self.port, "-k", "", *settings]

    def url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@{HOST}:{self.port}/{database}"

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def is_ready(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.sql("SELECT true")

    def fresh_url(self):
        """Make a database whose own collation is not byte order, as is usual in production."""
        name = next(_names)
        self.sql(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
        return self.url(name)

    def discard(self, url):
        self.sql(f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")

    def kill(self):
        # PostgreSQL's own way to crash. SIGKILL would leave its children running.
        self._end(signal.SIGQUIT)


class PgBouncer(Server):
    """Transaction mode, with so few server connections that clients must share them."""

    def __init__(self, postgres):
        self.postgres = postgres
        self.discard = postgres.discard

    def prepare(self):
        self.write("users", f'"tester" "{PASSWORD}"\n')
        self.write(
            "pgbouncer.ini",
            f"[databases]\n* = host={HOST} port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\nmax_client_conn = 300\n",
        )
        return [program("pgbouncer"), "pgbouncer.ini"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def fresh_url(self):
        return with_port(self.postgres.fresh_url(), self.port)

    def stop(self):
        self.kill()


class Redis(Server):
    """Pass `fsync=True` to measure. Without it the data still outlives `kill`."""

    def __init__(self, fsync=False, tls=False, clustered=False, name="redis-server"):
        self.fsync, self.tls, self.clustered, self.name = fsync, tls, clustered, name

    def prepare(self):
        command = [program(self.name), "--bind", HOST, "--requirepass", PASSWORD, "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always" if self.fsync else "no"]
        if self.clustered:
            self.bus_port = free_port()
            command += ["--cluster-enabled", "yes", "--cluster-port", self.bus_port]
        if not self.tls:
            return [*command, "--port", self.port]
        request = (
            f"req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:{HOST}"
        )
        self.run(program("openssl"), *request.split())
        tls = f"--port 0 --tls-port {self.port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
        return [*command, *tls.split()]

    def command(self, *words):
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        tls = {"ssl": True, "ssl_ca_certs": str(self.folder / "cert")} if self.tls else {}
        with redis.Redis(HOST, self.port, password=PASSWORD, protocol=2, retry=Retry(NoBackoff(), 0), **tls) as client:
            return client.execute_command(*words)

    def is_ready(self):
        import redis

        with suppress(redis.ConnectionError):
            return self.command("PING")

    def fresh_url(self):
        url = f"://:{PASSWORD}@{HOST}:{self.port}/0?prefix={next(_names)}"
        return f"rediss{url}&ssl_ca_certs={self.folder / 'cert'}" if self.tls else f"redis{url}"


class RedisCluster:
    """Three primaries, in `nodes`."""

    def __init__(self, fsync=False):
        self.fsync = fsync

    def __enter__(self):
        with ExitStack() as stack:
            self.nodes = [stack.enter_context(Redis(self.fsync, clustered=True)) for _ in range(3)]
            for index, node in enumerate(self.nodes):
                node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                node.command("CLUSTER", "ADDSLOTSRANGE", 16384 * index // 3, 16384 * (index + 1) // 3 - 1)
            for node, other in itertools.combinations(self.nodes, 2):
                node.command("CLUSTER", "MEET", HOST, other.port, other.bus_port)
            wait_until(self.is_ready, "the cluster")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def is_ready(self):
        return all(b"cluster_state:ok" in node.command("CLUSTER", "INFO") for node in self.nodes)

    def fresh_url(self):
        return self.nodes[0].fresh_url()

    def kill(self):
        for node in self.nodes:
            node.kill()

    def start(self):
        for node in self.nodes:
            node.start()
        wait_until(self.is_ready, "the cluster")

    def restart(self):
        self.kill()
        self.start()


def with_port(url, port):
    return url.replace(f"{HOST}:{urlsplit(url).port}", f"{HOST}:{port}")


class Relay:
    """Stands between a store and the server at `url`; point the store at `relay.url`.

    `round_trips` counts the times that a client spoke first or after an answer. Set `lose_next_answer` to cut a
    connection once the server has acted, and `silent` to swallow everything.
    """

    def __init__(self, url):
        self._server = (HOST, urlsplit(url).port)
        self._listener = socket.create_server((HOST, 0))
        self.url = with_port(url, self._listener.getsockname()[1])
        self.round_trips, self.lose_next_answer, self.silent = 0, False, False
        self._clients, self._threads, self._is_open = set(), [], True
        self._counting = threading.Lock()

    def __enter__(self):
        self._spawn(self._accept)
        return self

    def __exit__(self, *_):
        self._is_open = False
        self._threads[0].join()
        self._listener.close()
        self.drop_connections()
        for thread in self._threads:
            thread.join()

    def drop_connections(self):
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _spawn(self, target, *args):
        self._threads.append(thread := threading.Thread(target=target, args=args, daemon=True))
        thread.start()

    def _accept(self):
        while self._is_open:
            if select.select([self._listener], [], [], 0.02)[0]:
                client, _ = self._listener.accept()
                self._clients.add(client)
                self._spawn(self._forward, client)

    def _forward(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            last = server
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is server and self.lose_next_answer:
                    self.lose_next_answer = False
                    break
                with self._counting:
                    self.round_trips += source is client and last is server
                last = source
                if not self.silent:
                    (server if source is client else client).sendall(data)
        self._clients.discard(client)
