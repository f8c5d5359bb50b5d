"""The commands of docs/deploy.md, in their order, on one release."""

import hashlib
import json
import os
import shutil
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

from kernelgateway.settings import load_settings
from tests.cluster.commands import apply, pods, restricted_namespace, shell

pytestmark = pytest.mark.cluster

PROJECT = Path(__file__).parents[3]
KERNELGATEWAY = Path(sys.executable).with_name("kernelgateway")
SANDBOXES = "kernelgateway-sandboxes"
GATEWAYS = 2 if os.environ.get("REPLICAS") else 1


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.scheme, self.trust = "http", True
        self.address = self.run(
            "kubectl -n kernelgateway get service kernelgateway -o 'jsonpath={.spec.clusterIP}'"
        )

    def run(self, script, **variables):
        return shell(script, self.folder, **variables)

    @property
    def url(self):
        return f"{self.scheme}://{self.address}:8888"

    @property
    def token(self):
        return (self.folder / "token").read_text().strip()

    def ask(self, method, path, token=None, **options):
        """Connecting is tried again, since a Service follows a new pod after a moment."""
        transport = httpx.HTTPTransport(verify=self.trust, retries=6)
        with httpx.Client(transport=transport, timeout=httpx.Timeout(60, connect=1)) as client:
            headers = {"Authorization": f"Bearer {token or self.token}"}
            return client.request(method, self.url + path, headers=headers, **options)

    def start(self, **body):
        response = self.ask("POST", "/v1/conversations", json=body)
        return f"/v1/conversations/{response.raise_for_status().json()['id']}"

    def cell(self, conversation, code):
        return self.ask("POST", f"{conversation}/cells", json={"code": code}).json()

    def save(self, path, name):
        (self.folder / name).write_bytes(self.ask("GET", path).raise_for_status().content)

    def verifies(self, *arguments):
        """With no network at all."""
        command = ["unshare", "--net", KERNELGATEWAY, "verify", *arguments]
        return subprocess.run(command, cwd=self.folder).returncode == 0


def events(notebook, kind):
    def walk(value):
        if isinstance(value, dict) and value.get("type") == kind:
            yield value
        elif isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from walk(inner)

    return list(walk(json.loads(notebook)))


def add_volume(path):
    path.mkdir()
    node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [node]}},
    }
    apply("PersistentVolume", path.name, spec=volume)


@pytest.fixture(scope="module")
def stores(cluster):
    """What the manual's commands need to know of them."""
    from tests.cluster.stores import NODE, PostgresOnTheNode, S3OnTheNode
    from tests.replicas.servers import BUCKET, S3_KEYS

    with PostgresOnTheNode() as postgres, S3OnTheNode() as s3:
        urls = {"DATABASE_URL": postgres.url(postgres.new_database()), "S3_URL": s3.url}
        urls = {name: url.replace("127.0.0.1", NODE) for name, url in urls.items()}
        yield S3_KEYS | urls | {"BUCKET": BUCKET}


@pytest.fixture(scope="module")
def release(cluster, manual, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(PROJECT / "docs/examples", folder, dirs_exist_ok=True)
    (folder / "extensions").symlink_to(PROJECT / "extensions")
    add_volume(folder / "disk")
    install, _, values = manual["Install the chart"]
    (folder / "values.yaml").write_text(values)
    shell(f"{install.rstrip()} --values values.yaml --timeout 2m", folder)
    # From here on, each new pod of the gateway has to meet that level too.
    restricted_namespace("kernelgateway")
    return Release(folder)


@pytest.fixture(scope="module")
def conversation(release):
    conversation = release.start(profile="large")
    assert release.cell(conversation, "x = open('kept.txt', 'w').write('out')")["status"] == "ok"
    return conversation


def assert_goes_on(release, conversation):
    result = release.cell(conversation, "had = 'x' in dir(); x = open('kept.txt').read(); x, had")
    told = {"('out', True)": "restored", "('out', False)": "lost"}
    assert result["variables"] == told[result["value"]], result


def test_the_invoice_job_runs_and_its_notebook_verifies_offline(release):
    release.save("/v1/signing-key", "public.pem")
    assert release.run("openssl pkey -in signing-key.pem -pubout") == release.run("cat public.pem")
    variables = {"KERNELGATEWAY_URL": release.url, "KERNELGATEWAY_TOKEN": release.token}
    release.run(f"{sys.executable} invoice_job.py", **variables)
    arguments = ["out/audit.ipynb", "--key", "public.pem", "--file", "out/duplicates.csv"]
    assert release.verifies(*arguments)

    notebook = (release.folder / "out/audit.ipynb").read_text()
    assert [cell["status"] for cell in events(notebook, "cell_finished")] == ["ok"]
    invoices = hashlib.sha256((release.folder / "invoices.csv").read_bytes()).hexdigest()
    assert [added["sha256"] for added in events(notebook, "input_added")] == [invoices]
    (enforced,) = (started["enforced"] for started in events(notebook, "sandbox_started"))
    assert enforced["backend"] == "kubernetes"
    assert enforced["details"]["network_denied_by"] == "filter and NetworkPolicy"
    assert "NetworkPolicy: `all traffic is denied by deny-all (enforcement" in notebook
    assert enforced["details"]["deadline_seconds"] == "43200"


def test_a_token_made_in_the_pod_works_under_the_services_name(release, manual):
    token = release.run(manual["Install the chart"][1]).strip()
    for host, status in (("kernelgateway.kernelgateway", 200), ("elsewhere", 403)):
        headers = {"Authorization": f"Bearer {token}", "Host": f"{host}:8888"}
        assert httpx.get(f"{release.url}/v1/conversations", headers=headers).status_code == status


def test_the_gateway_may_do_only_what_it_needs(release):
    def rights(account, namespace):
        listed = release.run(
            f"kubectl auth can-i --list --no-headers -n {namespace} "
            f"--as system:serviceaccount:kernelgateway:{account}"
        )
        return {" ".join(line.split()) for line in listed.splitlines()}

    assert rights("kernelgateway", "kernelgateway") == rights("default", "kernelgateway")
    assert rights("kernelgateway", SANDBOXES) - rights("default", SANDBOXES) == {
        "pods [] [] [create get delete deletecollection]",
        "pods/exec [] [] [create get]",
        "networkpolicies.networking.k8s.io [] [] [list]",
    }


def test_a_backup_restores_the_record(release, manual, conversation):
    release.run(manual["Back up"][0])
    later = release.start()
    release.run(manual["Restore"][0])
    assert release.ask("GET", later).status_code == 404
    assert_goes_on(release, conversation)


def test_old_notebooks_verify_after_a_rotation(release, manual, conversation):
    release.save("/v1/signing-key", "old.pem")
    release.save(f"{conversation}/notebook", "old.ipynb")
    old_token = release.token
    release.run(manual["Rotate the keys"][0])
    assert release.ask("GET", conversation, token=old_token).status_code == 401
    release.save(f"{conversation}/notebook", "untouched.ipynb")
    assert_goes_on(release, conversation)
    release.save("/v1/signing-key", "new.pem")
    release.save(f"{conversation}/notebook", "new.ipynb")
    assert release.verifies("old.ipynb", "--key", "old.pem")
    assert release.verifies("untouched.ipynb", "--key", "old.pem")
    assert release.verifies("new.ipynb", "--key", "new.pem")
    assert not release.verifies("new.ipynb", "--key", "old.pem")


def test_a_rollout_leaves_no_sandbox_on_the_old_image(release, manual, conversation, tag_image):
    for name in ("localhost/kernelgateway", "localhost/kernelgateway-sandbox"):
        tag_image(f"{name}:{os.environ['TAG']}", f"{name}:patched")
    release.run(manual["Roll out a patched image"][0], TAG="patched")
    assert_goes_on(release, conversation)
    images = {pod["spec"]["containers"][0]["image"] for pod in pods(SANDBOXES).values()}
    assert images == {"localhost/kernelgateway-sandbox:patched"}


def test_tls(release, manual):
    release.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway "
        f"-keyout tls.key -out tls.crt -addext subjectAltName=IP:{release.address}"
    )
    release.run(manual["TLS"][0])
    release.scheme = "https"
    release.trust = ssl.create_default_context(cafile=release.folder / "tls.crt")
    assert release.ask("GET", "/v1/conversations").status_code == 200


RENDER = "helm template it extensions/kubernetes/chart --set image=a,sandboxImage=b"


def rendered(options):
    things = filter(None, yaml.safe_load_all(shell(f"{RENDER} {options}", PROJECT)))
    return {(each["kind"], each["metadata"]["name"]): each for each in things}


def test_annotations_and_the_user_reach_the_pod_and_the_account():
    made = rendered("--set podAnnotations.a=b,serviceAccountAnnotations.c=d,userId=1000680000")
    assert made["ServiceAccount", "it"]["metadata"]["annotations"] == {"c": "d"}
    pod = made["StatefulSet", "it"]["spec"]["template"]
    assert pod["metadata"]["annotations"]["a"] == "b"
    context = pod["spec"]["securityContext"]
    assert (context["runAsUser"], context["fsGroup"]) == (1000680000, 1000680000)
    assert "--host=" in pod["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("pod_ip", "address"),
    [("10.244.0.9", "http://10.244.0.9:8888"), ("fd00::9", "http://[fd00::9]:8888")],
)
def test_replicas_need_the_stores_and_get_settings_that_load(tmp_path, pod_ip, address):
    with pytest.raises(AssertionError, match="more than one replica needs stores"):
        rendered("--set replicas=3")
    more = "stores.secret=s,stores.bucket=files,stores.prefix=p,networkPolicy.enabled=true"
    made = {key: each.get("spec") for key, each in rendered(f"--set replicas=3,{more}").items()}
    assert made["StatefulSet", "it"]["replicas"] == 3
    assert "publishNotReadyAddresses" not in made["Service", "it"]
    pod = made["StatefulSet", "it"]["template"]
    peers = [{"podSelector": {"matchLabels": pod["metadata"]["labels"]}}]
    assert made["NetworkPolicy", "it"]["egress"][0] == {"ports": [{"port": 8888}], "to": peers}
    (gateway,) = pod["spec"]["containers"]
    assert gateway["readinessProbe"]["httpGet"]["path"] == "/readyz"
    variables = {
        each["name"]: each.get("value", "postgresql://secret").replace("$(POD_IP)", pod_ip)
        for each in gateway["env"]
    }
    (key := tmp_path / "key.pem").touch()
    replicas = load_settings(None, {"signing_key": key}, variables).replicas
    assert (replicas.address, replicas.prefix) == (address, "p")


@pytest.mark.skipif(GATEWAYS == 1, reason="it takes minutes, so it runs only with REPLICAS=1")
def test_the_record_moves_to_two_replicas_and_a_rollout_loses_nothing(
    release, manual, conversation, stores
):
    name_the_stores, move, start = manual["Several gateways with the chart"]
    add_volume(release.folder / "second-disk")
    release.run("kubectl -n kernelgateway create secret generic earlier --from-file=old.pem")
    more = (
        "--set extraSecrets={earlier},settings.replicas.public_keys={/secrets/earlier/old.pem}"
        ",networkPolicy.enabled=true"
    )
    release.run(f"{name_the_stores.rstrip()} {more}", **stores)
    assert "Sound." in release.run(move)
    release.run(start)
    assert_goes_on(release, conversation)
    token = release.run(manual["Install the chart"][1].replace("invoices", "later")).strip()
    assert release.ask("GET", "/v1/conversations", token=token).status_code == 200

    release.cell(conversation, "n = 0")
    before, values = pods("kernelgateway"), []
    with ThreadPoolExecutor() as threads:
        rollout = threads.submit(
            release.run,
            "kubectl -n kernelgateway rollout restart statefulset/kernelgateway\n"
            "kubectl -n kernelgateway rollout status statefulset/kernelgateway --timeout 4m",
        )
        while not rollout.done():
            result = release.cell(conversation, "n += 1; n")
            values.append(result.get("value") or result)
            time.sleep(0.2)
    rollout.result()
    assert values == [str(number) for number in range(1, len(values) + 1)]
    for name, pod in pods("kernelgateway").items():
        assert pod["metadata"]["uid"] != before.pop(name)["metadata"]["uid"]
    assert not before
    release.save(f"{conversation}/notebook", "moved.ipynb")
    assert release.verifies("moved.ipynb", "--key", "new.pem")


def test_uninstalling_leaves_the_record_and_no_pod(release):
    release.run("helm -n kernelgateway uninstall kernelgateway --wait")
    assert pods(SANDBOXES) == {}
    assert release.run("kubectl -n kernelgateway get pvc -o name").split() == [
        f"persistentvolumeclaim/data-kernelgateway-{number}" for number in range(GATEWAYS)
    ]
