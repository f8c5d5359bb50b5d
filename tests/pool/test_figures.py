"""`ps`, `usage` and an admin's interrupt, as routes and as commands."""

import csv
import io
import json
import re

import pytest

from kernelgateway.files.csv_text import csv_text
from kernelgateway.record import accounts
from kernelgateway.reply_models import Activity
from tests.cli.commands import Shell, documented
from tests.evidence.test_format_1 import FIXTURES
from tests.pool.test_sandboxes import occupy
from tests.server.calls import answer, refusal, run

SECRET = "confidential"


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_an_admin_finds_the_running_cell_and_interrupts_it(shared, tenant, shell):
    acme, other = tenant(), tenant()
    idle, busy = acme.start(user="ann"), acme.start(user="bob", model="m-1")
    elsewhere = other.start()
    admin = {"KERNELGATEWAY_URL": shared.url, "KERNELGATEWAY_TOKEN": acme.make_token("admin")}
    sent = occupy(shared, acme, busy)

    running, resting = json.loads(shell("ps", "--json", **admin).output)
    assert list(running) == list(Activity.model_fields)
    assert [(row["user"], row["state"]) for row in (running, resting)] == [
        ("bob", "running"),
        ("ann", "idle"),
    ]
    assert idle.endswith(resting["conversation"]) and running["model"] == "m-1"
    assert 0 < running["seconds"] < running["sandbox_seconds"]
    assert re.search(rf"bob .* running .* {running['cell']}", shell("ps", **admin).output)

    assert "no such conversation" in shell("interrupt", elsewhere[-36:], code=2, **admin).output
    shell("interrupt", running["conversation"], "--cell", running["cell"], **admin)
    result = answer(sent).json()
    assert (result["id"], result["status"]) == (running["cell"], "interrupted")
    assert "interrupt" in [read["what"] for read in acme.http.get(f"{busy}/reads").json()["reads"]]


def test_an_operator_sees_the_figures_of_all_tenants_and_no_content(tenant):
    acme, operators = tenant(), tenant()
    path = acme.start(key=SECRET, user="ann", metadata={"about": SECRET})
    acme.http.put(f"{path}/inputs/{SECRET}.txt", content=SECRET)
    run(acme.http, path, f"print({SECRET!r}); open('{SECRET}.md', 'w').write('')")
    operator = operators.client(operators.make_token("operator"))
    for route in ("/v1/ps", "/v1/usage", "/v1/ps?format=csv", "/v1/usage?format=csv"):
        shown = operator.get(route).text
        assert acme.name in shown and "ann" in shown and SECRET not in shown
        assert acme.name not in operators.http.get(route).text
    assert refusal(operators.http.get(f"/v1/usage?tenant={acme.name}")) == (403, "forbidden")
    inside = acme.client(acme.make_token("operator"))
    for route in ("/v1/conversations", path, f"{path}/notebook", f"{path}/inputs"):
        assert refusal(inside.get(route)) == (403, "forbidden")


def test_usage_agrees_with_the_results_in_every_form(shared, tenant, shell):
    acme = tenant()
    path = acme.start(user="=1+1", model="big")
    acme.http.put(f"{path}/inputs/a.bin", content=bytes(1 << 20))
    results = [run(acme.http, path, "sum(range(10**6))", model=m) for m in (None, None, "small")]
    acme.http.delete(path)
    admin = {"KERNELGATEWAY_URL": shared.url, "KERNELGATEWAY_TOKEN": acme.token}

    by = ("--by", "user,model")
    big, small = json.loads(shell("usage", *by, "--json", **admin).output)
    assert [(row["user"], row["model"], row["cells"]) for row in (big, small)] == [
        ("=1+1", "big", 2),
        ("=1+1", "small", 1),
    ]
    assert small["cpu_seconds"] == results[2]["usage"]["cpu_seconds"] > 0
    assert small["stored_bytes"] < 1 << 20 < big["stored_bytes"] < 2 << 20
    as_csv = shell("usage", *by, "--csv", **admin).output
    assert as_csv == acme.http.get("/v1/usage?by=user,model&format=csv").text
    assert [row["user"] for row in csv.DictReader(io.StringIO(as_csv))] == ["'=1+1"] * 2
    from_folder = ("--data-dir", shared.data_dir, "--tenant", acme.name)
    assert shell("usage", *by, "--csv", *from_folder).output == as_csv
    assert re.search(r"=1\+1 +big +2 +[\d.]+s +1 MiB", shell("usage", *by, **admin).output)
    assert shell("usage", "--until", "2001-01-01", **admin).output == "Nothing was used.\n"


@pytest.mark.parametrize("query", ["by=", "by=cells", "by=day,", "since=today", "format=xml"])
def test_a_wrong_query_is_named(tenant, query):
    reply = tenant().http.get(f"/v1/usage?{query}")
    assert refusal(reply) == (400, "invalid_request") and query.partition("=")[0] in reply.text


def test_a_report_is_refused_rather_than_cut(tenant, monkeypatch):
    monkeypatch.setattr(accounts, "MOST_ROWS", 1)
    acme = tenant()
    acme.start(user="ann"), acme.start(user="bob")
    assert refusal(acme.http.get("/v1/usage?by=user")) == (400, "report_too_large")
    assert acme.http.get("/v1/usage?by=tenant").status_code == 200


def test_usage_says_why_a_folder_cannot_be_read(shell):
    assert "no data folder" in shell("usage", "--data-dir", "nowhere", code=2).output
    assert "earlier release" in shell("usage", "--data-dir", FIXTURES / "data", code=2).output


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", " =1", "a;=1", 'a;"=1', "\uff1d1"])
def test_no_text_in_a_csv_becomes_a_formula(text):
    [field, number] = [*csv.reader(io.StringIO(csv_text("ab", [{"a": text, "b": -1}])))][1]
    assert field.replace("'", "") == text and field.rpartition(";")[2].startswith("'")
    assert number == "-1"


def test_the_manuals_commands_run(shared, shell):
    commands = documented("ps") + documented("usage")
    variables = {"KERNELGATEWAY_URL": shared.url, "KERNELGATEWAY_TOKEN": shared.token}
    assert commands and all(shell(*command, **variables).output for command in commands)
