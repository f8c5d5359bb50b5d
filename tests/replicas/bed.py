"""Several `kernelgateway serve` processes on shared stores, behind a load balancer."""

import contextlib
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from kernelgateway.evidence.keys import Keys
from kernelgateway.settings.replicas import Replicas
from tests.replicas.servers import BUCKET, S3_KEYS, Balancer, reserve_port
from tests.served import Served


class Stores:
    """An empty database, an empty part of the bucket, and a signing key."""

    def __init__(self, postgres, s3, folder):
        self.postgres, self.s3 = postgres, s3
        self.name = postgres.new_database()
        folder.mkdir(parents=True, exist_ok=True)
        Keys(folder, None)
        self.signing_key = folder / "signing-key.pem"
        self.table = {
            "database": postgres.url(self.name),
            "bucket": BUCKET,
            "prefix": self.name,
            "s3_url": s3.url,
        }

    def replicas(self, **changes):
        return Replicas(**self.table | changes)

    def settings(self):
        """By dotted name, as in a TOML file."""
        table = {f"replicas.{name}": value for name, value in self.table.items()}
        return {"signing_key": str(self.signing_key), **table}

    def connect(self):
        return self.postgres.connect(self.name)

    def stored(self):
        """The hashes of the files in the bucket."""
        return {key.rpartition("/")[2][:64] for key in self.s3.keys(f"{self.name}/files/")}


class Replica(Served):
    """`stop` is SIGTERM and a wait, `kill` is SIGKILL, and `start` takes the same port again."""

    environment = S3_KEYS

    @property
    def running(self):
        return bool(self.pids) and self.process.poll() is None

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def restart(self):
        self.stop()
        return self.start()


class Bed:
    """`url` is the load balancer's, and `token` is good on every gateway.

    `profile` and `settings` are as for `Served`, as in `**{"replicas.lease_seconds": 3}`.
    """

    def __init__(self, stores, folder, count=3, backend="local", profile=None, **settings):
        self.stores, self.token = stores, secrets.token_hex(16)
        self._opened = contextlib.ExitStack()
        self.gateways = []
        for number in range(count):
            (own := folder / f"gateway{number}").mkdir()
            port = reserve_port(self._opened)
            shared = stores.settings() | {"replicas.address": f"http://127.0.0.1:{port}"}
            gateway = Replica(backend, own, profile, **shared | settings)
            gateway.port, gateway.token = port, self.token
            self.gateways.append(gateway)

    def __enter__(self):
        with self._opened as opened:
            self.balancer = opened.enter_context(Balancer([g.port for g in self.gateways]))
            self.url = self.balancer.url
            opened.callback(self._on_each, self._end)
            self.mend()
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *_):
        self._opened.close()

    def mend(self):
        """Start or resume whatever is down, and wait until every gateway gets requests."""
        self.stores.postgres.start()
        self.stores.s3.start()
        self._on_each(lambda gateway: gateway.resume() if gateway.running else gateway.start())
        deadline = time.monotonic() + 120
        while len(self.balancer.ready()) < len(self.gateways):
            assert time.monotonic() < deadline, self.logs()
            time.sleep(0.05)

    def client(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def logs(self):
        return "\n".join((gateway.folder / "log").read_text()[-3000:] for gateway in self.gateways)

    def _on_each(self, work):
        with ThreadPoolExecutor(len(self.gateways)) as threads:
            list(threads.map(work, self.gateways))

    @staticmethod
    def _end(gateway):
        if gateway.running:
            gateway.resume()
            gateway.stop()
