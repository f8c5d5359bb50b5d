"""Access tokens of a real OpenID Connect provider."""

import time

import jwt
import pytest

import kernelgateway
from kernelgateway.access import provider as checking
from kernelgateway.client import AsyncClient
from kernelgateway.mcp.chat import Chat
from tests.access.provider import AUDIENCE, Provider, new_key
from tests.gateways import RunningGateway
from tests.server.calls import conversation_on, refusal, run

pytestmark = pytest.mark.frameworks

ALL = "/v1/conversations"
PEOPLE = {
    "clerk": {"roles": ["agent"], "groups": ["payroll"]},
    "seller": {"roles": ["agent"]},
    "auditor": {"roles": ["reviewer", "approver"]},
    "payroll-auditor": {"roles": ["reviewer", "approver"], "groups": ["payroll"]},
    "visitor": {},
    "nested": {"email": "n@example.com", "org": "acme", "realm": {"roles": ["staff", "admin"]}},
    "unconfirmed": {"email": "n@example.com", "org": "acme", "email_verified": False},
    "homeless": {"email": "h@example.com"},
}
PROFILES = {"default": {"pool": 0}, "payroll": {"policy": {"rules": {"every_cell": "approve"}}}}


def gateway_for(provider, **identity):
    identity = {"issuer": provider.issuer, "audience": AUDIENCE, **identity}
    return RunningGateway(identity=identity, profiles=PROFILES)


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider"), PEOPLE).running() as running:
        yield running


@pytest.fixture(scope="module")
def gateway(provider):
    with gateway_for(provider, profiles={"payroll": ["payroll"]}) as running:
        yield running


@pytest.fixture
def person(gateway, provider):
    return lambda login: gateway.client(provider.sign_in(login)["access_token"])


def test_the_record_says_that_the_user_signed_in(gateway, provider):
    token = provider.sign_in("seller")["access_token"]
    with kernelgateway.connect(gateway.url, token) as conversation:
        assert conversation.run("6 * 7").value == "42"
        info = conversation.info()
    assert (info.caller, info.user, info.user_verified) == ("user:seller", "seller", True)
    assert "**signed in**" in gateway.http.get(f"{ALL}/{info.id}/notebook").text
    with conversation_on(gateway.http, user="seller") as claimed:
        assert gateway.http.get(claimed).json()["user_verified"] is False
        assert "the caller's claim" in gateway.http.get(f"{claimed}/notebook").text


def test_a_person_acts_for_nobody_else_and_reaches_no_other_chat(person):
    seller, clerk = person("seller"), person("clerk")
    assert refusal(seller.post(ALL, json={"user": "clerk"})) == (403, "other_user")
    assert seller.post("/api/kernels", headers={"X-User": "clerk"}).status_code == 403
    with conversation_on(seller, key="1") as path:
        assert person("seller").post(ALL, json={"key": "1", "user": "seller"}).status_code == 200
        assert clerk.get(path).status_code == 404
        with conversation_on(clerk, key="1") as other:
            assert other != path
    assert refusal(person("visitor").get(ALL)) == (403, "forbidden")


async def test_mcp_names_the_uploads_of_a_person_who_gives_no_user(gateway, provider):
    async with AsyncClient(gateway.url, provider.sign_in("seller")["access_token"]) as client:
        await (await client.start(key="mcp")).upload(b"1", "a.txt")
        assert [each.name for each in await Chat(client, "default", "mcp", None).inputs()] == [
            "a.txt"
        ]


def test_a_profile_is_only_its_groups_and_reads_forks_and_decisions_carry_the_name(person):
    clerk, outsider, auditor = person("clerk"), person("auditor"), person("payroll-auditor")
    refused = person("seller").post(ALL, json={"profile": "payroll"})
    assert refusal(refused) == (403, "profile_not_allowed")
    with conversation_on(clerk, profile="payroll") as path:
        cell = run(clerk, path, "6 * 7")["id"]
        assert outsider.get(f"{path}/notebook").status_code == 404
        assert "payroll" not in outsider.get(ALL).text
        assert outsider.get("/v1/approvals").json() == {"approvals": []}

        (waiting,) = auditor.get("/v1/approvals").json()["approvals"]
        decision = {"approve": True, "code_sha256": waiting["code_sha256"]}
        auditor.post(f"{path}/cells/{cell}/approval", json=decision).raise_for_status()
        assert clerk.get(f"{path}/cells/{cell}", params={"wait": 60}).json()["value"] == "42"
        assert "user:payroll-auditor" in auditor.get(f"{path}/notebook").text
        reads = auditor.get(f"{path}/reads").json()["reads"]
        assert {read["caller"] for read in reads} == {"user:payroll-auditor"}
        fork = auditor.post(f"{path}/fork", json={"inputs_only": True}).json()
        assert (fork["user"], fork["user_verified"]) == ("payroll-auditor", True)


def test_expired_foreign_and_unsigned_tokens_are_refused(gateway, provider, tmp_path):
    given = provider.sign_in("auditor")
    claims = jwt.decode(given["access_token"], options={"verify_signature": False})
    (key,) = provider.keys

    def signed(claims, key=key, algorithm="RS256"):
        secret = jwt.PyJWK(key).key if isinstance(key, dict) else key
        return jwt.encode(claims, secret, algorithm, {"kid": provider.keys[0]["kid"]})

    def answer(token):
        return refusal(gateway.client(token).get(ALL))

    assert gateway.client(signed(claims)).get(ALL).status_code == 200
    assert answer(signed(claims | {"exp": int(time.time()) - 60})) == (401, "token_expired")
    with Provider(tmp_path, PEOPLE).running() as other:
        foreign = other.sign_in("auditor")["access_token"]
    wrong = {
        "of another provider": foreign,
        "for another service": provider.sign_in("auditor", "https://crm.example")["access_token"],
        "an ID token": given["id_token"],
        "of another issuer with the same key": signed(claims | {"iss": "https://other.example"}),
        "signed with another key": signed(claims, new_key()),
        "signed with the public key as a secret": signed(claims, key["n"], "HS256"),
        "unsigned": signed(claims, None, "none"),
        "without an end": signed({name: claims[name] for name in claims.keys() - {"exp"}}),
        "cut short": given["access_token"][:40] + ".",
    }
    for what, token in wrong.items():
        assert answer(token) == (401, "token_invalid"), what


def test_claims_can_have_other_names_and_roles_can_be_mapped(provider):
    names = {"user_claim": "email", "tenant_claim": "org", "roles_claim": "realm.roles"}
    with gateway_for(provider, **names, roles={"agent": ["staff"]}) as gateway:
        http = gateway.client(provider.sign_in("nested")["access_token"])
        started = http.post(ALL).json()
        assert (started["user"], started["tenant"]) == ("n@example.com", "acme")
        assert http.get("/v1/ps").status_code == 403  # the provider's own `admin` is not ours
        for login, cause in (("unconfirmed", "email"), ("homeless", "'org'"), ("clerk", "'email'")):
            reply = gateway.client(provider.sign_in(login)["access_token"]).get(ALL)
            assert reply.status_code == 401 and cause in reply.text


def test_keys_rotate_and_an_outage_is_no_refusal_of_the_token(tmp_path, monkeypatch):
    provider = Provider(tmp_path, PEOPLE)
    with gateway_for(provider) as gateway:
        with provider.running():
            old = gateway.client(provider.sign_in("auditor")["access_token"])
            assert old.get(ALL).status_code == 200
        provider.keys.insert(0, new_key())
        with provider.running():
            new = gateway.client(provider.sign_in("auditor")["access_token"])
            assert [new.get(ALL).status_code, old.get(ALL).status_code] == [200, 200]

        assert new.get(ALL).status_code == 200  # the provider is down, and its keys are fresh
        monkeypatch.setattr(checking, "_KEY_SECONDS", 0)
        assert refusal(new.get(ALL)) == (503, "identity_unavailable")
        assert gateway.http.get(ALL).status_code == 200
        del provider.keys[1]
        with provider.running():
            assert [new.get(ALL).status_code, old.get(ALL).status_code] == [200, 401]
