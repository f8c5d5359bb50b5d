"""An API server whose CA has none of the extensions that Python 3.13 asks for by default."""

import json
import ssl
import subprocess

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.kubernetes.api import Api
from tests.loopback import loopback_server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    authority = ["-addext", "basicConstraints=critical,CA:TRUE"]
    issued = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=DNS:api.example"]
    for name, options in {"ca": authority, "other": authority, "server": issued}.items():
        command = f"openssl req -x509 -config /dev/null -newkey ed25519 -nodes -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.crt"
        subprocess.run([*command.split(), *options], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def ask(folder, monkeypatch):
    def as_in_python_3_13(*arguments, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def ask(ca, name):
        cluster = {"server": f"https://127.0.0.1:{server.port}", "tls-server-name": name}
        cluster["certificate-authority"] = str(folder / ca)
        config = {
            "clusters": [{"name": "old", "cluster": cluster}],
            "users": [{"name": "old", "user": {"token": "token"}}],
            "contexts": [{"name": "old", "context": {"cluster": "old", "user": "old"}}],
            "current-context": "old",
        }
        (folder / "config").write_text(json.dumps(config))
        api = await Api.connect("sandboxes")
        try:
            return await api.request("GET", "pods")
        finally:
            await api.close()

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    with loopback_server(tls) as server:
        yield ask


async def test_it_is_accepted(ask):
    assert (await ask("ca.crt", "api.example"))["path"] == "/api/v1/namespaces/sandboxes/pods"


@pytest.mark.parametrize(
    ("ca", "name", "fault"),
    [("other.crt", "api.example", "local issuer"), ("ca.crt", "b.example", "Hostname mismatch")],
)
async def test_its_chain_and_its_name_are_still_checked(ask, ca, name, fault):
    with pytest.raises(Unavailable, match=fault):
        await ask(ca, name)
