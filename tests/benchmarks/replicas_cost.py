"""What a cell costs on a data folder, on the stores, and through a gateway that forwards it."""

import time

import psutil

from tests.benchmarks.measures import milliseconds, row, settle, table, timed
from tests.replicas.bed import Bed, Stores
from tests.replicas.servers import S3, Postgres
from tests.served import Served

ROUNDS, WARM_UPS = 300, 20
PROFILE = {"pool": 0, "limits.quiet_seconds": 600}
CELLS = {"`print`": "print({})", "writes a file": "open('n.txt', 'w').write('{}')"}


def processor_seconds(processes):
    """A child that has ended counts in its parent's time."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure(name, holder, asked, stores=()):
    with holder.client() as at_holder, asked.client() as http:
        at = f"/v1/conversations/{at_holder.post('/v1/conversations').json()['id']}"
        at_holder.post(f"{at}/cells", json={"code": "pass"}).raise_for_status()

        def run(code):
            time.sleep(0.02)  # the paused copy is made after a reply
            seconds, reply = timed(http.post, f"{at}/cells", json={"code": code})
            assert reply.json()["status"] == "ok", reply.text
            return seconds

        for kind, code in CELLS.items():
            for number in range(WARM_UPS):
                run(code.format(-number))
            settle()
            groups = [[psutil.Process(each.process.pid) for each in {holder, asked}]]
            groups += [store.processes() for store in stores]
            before = list(map(processor_seconds, groups))
            seconds = [run(code.format(number)) for number in range(ROUNDS)]
            used = [processor_seconds(g) - was for g, was in zip(groups, before, strict=True)]
            each = [f"{total / ROUNDS * 1000:.1f} ms" for total in used]
            row(name, kind, milliseconds(seconds), *each, *[""] * (2 - len(stores)))
        at_holder.delete(at).raise_for_status()


def main(backends, new_folder):
    """On the first of the backends."""
    table("record", "cell", "round trip", "CPU of the gateways", "of PostgreSQL", "of the S3 store")
    with Served(backends[0], new_folder(), PROFILE) as alone:
        measure("SQLite", alone, alone)
    with Postgres() as postgres, S3() as s3:
        stores = Stores(postgres, s3, new_folder())
        with Bed(stores, new_folder(), 2, backends[0], PROFILE) as bed:
            holder, other = bed.gateways
            measure("PostgreSQL, at the holder", holder, holder, (postgres, s3))
            measure("PostgreSQL, forwarded", holder, other, (postgres, s3))
