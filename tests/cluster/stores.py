"""The stores of the replicas' tests, where pods reach them. The cluster's network is its own."""

from tests.replicas.servers import S3, Postgres

NODE = "10.244.0.1"


class PostgresOnTheNode(Postgres):
    def command(self):
        command = super().command()
        (self.folder / "data/pg_hba.conf").write_text("host all all samenet scram-sha-256\n")
        return [*command, "-h", f"127.0.0.1,{NODE}"]


class S3OnTheNode(S3):
    def command(self):
        return [*super().command(), "-ip.bind=0.0.0.0"]
