"""A real PostgreSQL, S3 server and load balancer, on loopback. Each keeps its port for good."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import boto3
import botocore.config
import httpx
import psutil
import psycopg
from botocore.exceptions import BotoCoreError, ClientError

from tests.components import missing

ROOT = Path(__file__).parents[2]
BUCKET = "files"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "only-for-these-tests"}
# With the same secret, it can list and read, and not write.
READING_KEY = "reader"


def program(name, *folders):
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def reserve_port(opened):
    """A port that stays ours while its server is down: it is bound, but nothing listens."""
    holder = opened.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Server:
    """`with` starts it, and at the end removes all. In between, it may stop and start again."""

    stop_signal = signal.SIGKILL
    user = None

    def __init__(self):
        self._opened = contextlib.ExitStack()
        # Not under pytest's folder, which is closed to other users and too long for a socket.
        folder = tempfile.TemporaryDirectory(prefix=f"{type(self).__name__.lower()}-")
        self.folder = Path(self._opened.enter_context(folder))
        self.port = reserve_port(self._opened)
        self.process, self._paused = None, []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        with self._opened:
            self.stop()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Returns once it answers. One that is paused goes on, and one that runs is left alone."""
        self.resume()
        if self.running:
            return self
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self.command())), stdout=output, stderr=output, **self.as_user()
            )
        deadline = time.monotonic() + 120
        while not self.answers():
            assert self.running and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.05)
        return self

    def stop(self):
        """As in a crash: connections are cut, and new ones are refused."""
        self.resume()
        if self.running:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def pause(self):
        """Connections stay open, and nothing answers."""
        self.process.send_signal(signal.SIGSTOP)  # first, so that it starts no more children
        self._paused = Server.processes(self)
        for child in self._paused[1:]:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.suspend()

    def resume(self):
        while self._paused:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._paused.pop().resume()

    @contextlib.contextmanager
    def down(self, how="stop"):
        """An outage, by `stop` or `pause`."""
        getattr(self, how)()
        try:
            yield
        finally:
            self.start()

    def as_user(self):
        other = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        return {"cwd": self.folder, "stdin": subprocess.DEVNULL, **other}


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # its immediate shutdown, which needs a recovery from the log
    user = 65534 if os.getuid() == 0 else None  # it refuses root

    def __init__(self):
        self._initdb = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin")))
        super().__init__()
        self._password = secrets.token_hex(16)

    def command(self):
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(self._password)
            if self.user:
                for path in (self.folder, self.folder / "password"):
                    os.chown(path, self.user, self.user)
            flags = "-U gateway --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
            initdb = [self._initdb, *flags.split(), "data"]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self.as_user())
        flags = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-N", 200]
        return [self._initdb.resolve().with_name("postgres"), "-D", "data", *flags]

    def url(self, database, *others):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (self, *others))
        return f"postgresql://gateway:{self._password}@{hosts}/{database}"

    def standby(self):
        """A server that streams this one's log. From now on, each commit here waits for it."""
        standby = Postgres()
        standby._password = self._password
        if self.user:
            os.chown(standby.folder, self.user, self.user)
        copy = [self._initdb.resolve().with_name("pg_basebackup"), "-d", self.url("postgres")]
        flags = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run([*copy, *flags], check=True, **standby.as_user())
        self.set("synchronous_standby_names", "*")
        return standby

    def set(self, setting, value):
        with self.connect() as connection:
            connection.execute("SET default_transaction_read_only = off")
            connection.execute(f"ALTER SYSTEM SET {setting} = '{value}'")
            connection.execute("SELECT pg_reload_conf()")

    def promote(self):
        with self.connect() as connection:
            assert connection.execute("SELECT pg_promote()").fetchone()[0]

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True, connect_timeout=30)

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), self.connect():
            return True

    def new_database(self):
        """Gives its name. Like most real ones, it knows the cases of all letters."""
        name = f"record_{secrets.token_hex(6)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C.UTF-8'")
        return name


class _Seaweed(Server):
    def __init__(self, *ports):
        self._weed = program("weed", ROOT / ".venv-seaweedfs/bin")
        super().__init__()
        self.ports = {name: reserve_port(self._opened) for name in ports}

    def weed(self, command, flags):
        flags = {"ip.bind": "127.0.0.1"} | self.ports | flags
        return [self._weed, command, *(f"-{name}={value}" for name, value in flags.items())]

    def stop(self):
        super().stop()
        for port in self.ports.values():  # no flag moves these sockets
            for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                left.unlink()


class _Disks(_Seaweed):
    """What is behind the S3 server. It stays up, since it takes no file in its first 15 s."""

    def __init__(self):
        ports = ["master.port", "volume.port", "filer.port"]
        super().__init__(*ports, *(f"{name}.grpc" for name in ports))
        self.address = f"127.0.0.1:{self.ports['filer.port']}.{self.ports['filer.port.grpc']}"

    def command(self):
        (self.folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        flags = {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 8192,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "filer": "true",
            "filer.localSocket": self.folder / "socket",
        }
        return self.weed("server", flags)

    def answers(self):
        return (self.folder / "socket").exists()


class S3(_Seaweed):
    """SeaweedFS, with one bucket. It checks the signature of every request."""

    def __init__(self):
        super().__init__("port.grpc")
        self.url = f"http://127.0.0.1:{self.port}"
        key, secret = S3_KEYS.values()
        credentials = [{"accessKey": key, "secretKey": secret}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        reading = [{"accessKey": READING_KEY, "secretKey": secret}]
        reader = {"name": "reader", "credentials": reading, "actions": ["Read", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity, reader]}))
        once = {"total_max_attempts": 1}
        self.client = boto3.Session(key, secret, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.url,
            config=botocore.config.Config(retries=once, read_timeout=30, proxies={}),
        )
        self._disks = self._opened.enter_context(_Disks())

    def command(self):
        flags = {
            "port": self.port,
            "port.iceberg": 0,
            "filer": self._disks.address,
            "localSocket": self.folder / "socket",
            "config": self.folder / "s3.json",
        }
        return self.weed("s3", flags)

    def answers(self):
        with contextlib.suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # the very first file passes before the disks are ready
                self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready" * 1000)
            return True

    def processes(self):
        return super().processes() + self._disks.processes()

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]


class Balancer(Server):
    """HAProxy. It sends each request to the next gateway that is ready."""

    def __init__(self, ports):
        self._haproxy = program("haproxy", "/usr/sbin")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self._status_port = reserve_port(self._opened)
        servers = "".join(f"  server gateway{n} 127.0.0.1:{p}\n" for n, p in enumerate(ports))
        (self.folder / "haproxy.cfg").write_text(
            f"""\
global
  maxconn 400
  nbthread 1
defaults
  mode http
  retries 3
  option redispatch 1
  timeout connect 2s
  timeout check 3s
  timeout client 70s
  timeout server 120s
  timeout tunnel 1h
listen status
  bind 127.0.0.1:{self._status_port}
  stats uri /
listen gateways
  bind 127.0.0.1:{self.port}
  balance roundrobin
  option httpchk
  http-check send meth GET uri /readyz ver HTTP/1.1 hdr Host localhost
  default-server check inter 500ms fall 2 rise 1
{servers}"""
        )

    def command(self):
        return [self._haproxy, "-db", "-f", "haproxy.cfg"]

    def answers(self):
        with contextlib.suppress(httpx.TransportError):
            return self.ready() is not None

    def ready(self):
        """The numbers of the gateways that have passed their check, and so get requests."""
        table = httpx.get(f"http://127.0.0.1:{self._status_port}/;csv", trust_env=False).text
        rows = [line.split(",") for line in table.splitlines() if ",gateway" in line]
        passed = (row[1] for row in rows if row[17] == "UP" and "L7OK" in row[36])
        return {int(name.removeprefix("gateway")) for name in passed}
