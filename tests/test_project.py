"""The manual's links, and the direction of imports."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FRONT_ENDS = {"cli", "client", "mcp", "server"}
# The folders of tests/ that cut across packages. Every other one is named after what it tests.
SUITES = {
    "cluster",
    "contract",
    "end_to_end",
    "examples",
    "frameworks",
    "hosts",
    "installation",
    "previous_release",
    "reference",
    "replicas",
}
# A package may import only those on later lines. A new package must be given its line.
LAYERS = [
    "cli",
    "mcp",
    "client",
    "server",
    "rerun",
    "gateway",
    "conversation",
    "pool",
    "relay",
    "sandbox",
    "access broker policy",
    "record",
    "evidence",
    "outputs",
    "files",
    "background metrics settings",
    "wording",
    "reply_models",
    "events",
    "results errors",
]
# The same rule inside a package: each of its modules and folders imports only those on later lines.
ROOMS = {
    "kernelgateway": LAYERS,
    "kernelgateway/cli": [
        "serving",
        "running",
        "evidence",
        "remote",
        "data",
        "embedded",
        "options signals terminal",
    ],
    "kernelgateway/gateway": ["embedded", "gateway", "replica", "open_conversations", "locks"],
    "kernelgateway/conversation": [
        "conversation",
        "stored",
        "cells",
        "messages rerun variables",
        "workspace",
        "turns journal",
        "cell kernel_state services stops",
    ],
    "kernelgateway/conversation/cells": [
        "requests",
        "runner",
        "preparation",
        "recovery",
        "execution",
        "approvals artifacts calls input_notices policy_check usage",
    ],
    "kernelgateway/conversation/variables": ["sleep", "saved_state report"],
    "kernelgateway/conversation/rerun": [
        "loop recovery_plan",
        "originals",
        "comparison steps",
        "format_1_operations",
    ],
    "kernelgateway/conversation/workspace": ["inputs previews", "workspace", "environment"],
    "kernelgateway/record": [
        "record token_table without_a_gateway",
        "parts",
        "shared",
        "folder",
        "checks deletion",
        "notebook_files",
        "export listing",
        "queries store",
        "changes",
        "accounts",
        "answers database holds schema",
    ],
    "kernelgateway/record/folder": [
        "backup folder_store visited_store",
        "check_folder writer",
        "inventory",
        "folder_blobs lock reserve sqlite",
    ],
    "kernelgateway/record/shared": [
        "move",
        "check_stores",
        "shared_store",
        "leases shared_blobs",
        "slots",
        "postgres",
        "bucket cache dialect shared_schema",
    ],
    "kernelgateway/evidence": [
        "figures",
        "verify_file",
        "bundle verify",
        "wording",
        "format_1",
        "lineage",
        "keys notebook",
        "chain",
        "canonical recorded_files",
    ],
    "kernelgateway/files": [
        "artifacts folders room",
        "scanner",
        "blobs",
        "csv_text data_folder disk equivalence media names summaries",
    ],
    "kernelgateway/rerun": ["jobs fork replay_inputs", "replayer out_folder", "layouts"],
    "kernelgateway/relay": ["exchange", "supervisor", "kernel", "tunnel", "link zmtp"],
    "kernelgateway/pool": ["memory quotas", "shares", "pool processors", "preloading", "launch"],
    "kernelgateway/pool/preloading": ["container snapshot template", "preloader"],
    "kernelgateway/sandbox": [
        "choice",
        "docker kubernetes local",
        "docker_attach docker_image gvisor template",
        "on_host",
        "cgroups folders",
        "backend",
        "file_pipe host_memory image isolation obstacles rebuilds shared_files systemd",
    ],
    "kernelgateway/sandbox/gvisor": ["backend", "rest snapshot", "loop_pipe overhead runsc"],
    "kernelgateway/sandbox/kubernetes": [
        "backend",
        "command pods",
        "status",
        "manifest network",
        "api",
    ],
    "kernel-image/kernelgateway_supervisor": [
        "launcher template",
        "supervisor",
        "summaries",
        "meter",
        "rollback",
        "children temporary",
        "preload",
        "compact forks holes namespaces observation opens outputs sidecar streams syscalls",
    ],
}
# All that other packages may import of `record`.
RECORDS_DOORS = [
    *("record.Record", "answers", "token_table"),
    # The types of `Record.leases`.
    *("shared.leases.Leases", "shared.leases.Peer", "shared.slots.SlotTable"),
    # For commands that work on a whole store, with no gateway.
    *("without_a_gateway", "folder.backup.backup", "shared.move.move"),
    *("checks.Findings", "folder.check_folder.check", "folder.inventory.accept_losses"),
    "shared.check_stores.check_stores",
]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Each one's path, anchor and title."""
    return re.findall(r'\]\((?!https?:)([^)# ]*)#?([^) ]*)(?: "(\w+)")?\)', prose(page))


def imports(place):
    for path in place.rglob("*.py") if place.is_dir() else [place]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{name.name}" for name in node.names)
            elif isinstance(node, ast.Import):
                yield from (name.name for name in node.names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor, _ in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = {ROOT / path for path, _, _ in links(ROOT / "README.md")}
    assert set(PAGES[1:]) <= listed


def test_each_promise_names_a_test_that_exists():
    page = ROOT / "docs/security.md"
    promised = [(name, path) for path, _, name in links(page) if "/test_" in path]
    assert len(promised) > 20
    for name, path in promised:
        assert f"def {name}(" in (page.parent / path).read_text()


@pytest.mark.parametrize("folder", ROOMS)
def test_imports_point_one_way(folder):
    rank = {name: number for number, line in enumerate(ROOMS[folder]) for name in line.split()}
    rooms = {
        path.stem: path
        for path in (ROOT / folder).glob("[a-z]*")
        if path.suffix == ".py" or (path / "__init__.py").exists()
    }
    assert rooms.keys() == rank.keys()
    package = folder[folder.index("kernelgateway") :].replace("/", ".") + "."
    for room, path in rooms.items():
        inside = (name.removeprefix(package) for name in imports(path) if name.startswith(package))
        for used in {name.split(".")[0] for name in inside} & rooms.keys() - {room}:
            assert rank[used] > rank[room], f"{room} imports {used}"


def test_the_tests_mirror_the_source_and_import_only_what_exists():
    folders = {path.relative_to(ROOT).parts[1] for path in ROOT.glob("tests/*/**/test_*.py")}
    assert folders - SUITES - {"extensions"} <= set(" ".join(LAYERS).split())
    for name in set(imports(ROOT / "tests")):
        path = ROOT.joinpath(*name.split("."))
        places = path, path.with_suffix(".py"), path.parent.with_suffix(".py")
        assert not name.startswith("tests.") or any(map(Path.exists, places)), name


@pytest.mark.parametrize("front_end", sorted(FRONT_ENDS - {"cli"}))
def test_a_front_end_never_talks_to_a_sandbox(front_end):
    used = imports(ROOT / "kernelgateway" / front_end)
    assert [name for name in used if name.startswith("kernelgateway.relay")] == []


@pytest.mark.parametrize("front_end", sorted(FRONT_ENDS))
def test_a_front_end_asks_the_gateway_and_never_reaches_through_it(front_end):
    for path in (ROOT / "kernelgateway" / front_end).rglob("*.py"):
        inside = r"\b(?:gateway|conversation)\.(?:record|services|journal)\b"
        assert re.findall(inside, path.read_text()) == [], path


def test_the_kernel_never_imports_the_supervisor_and_their_shared_package_imports_neither():
    def packages(folder):
        return {name.split(".")[0] for name in imports(ROOT / folder)}

    assert "kernelgateway_supervisor" not in packages("extensions/ipython")
    shared = packages("kernel-image/kernelgateway_runtime")
    assert shared.isdisjoint({"kernelgateway_supervisor", "kernelgateway_ipython"})


def test_nothing_outside_the_record_sees_a_connection():
    package = ROOT / "kernelgateway"
    opens_users_databases = package / "broker/sources/engines.py"
    for path in (*package.rglob("*.py"), *(ROOT / "extensions/jupyterlab").rglob("*.py")):
        if not path.is_relative_to(package / "record"):
            for name in imports(path):
                is_driver = name.split(".")[0] in ("sqlite3", "psycopg", "psycopg_pool")
                assert not is_driver or path == opens_users_databases, path
                inside = name.removeprefix("kernelgateway.record.")
                is_door = any(f"{inside}.".startswith(f"{door}.") for door in RECORDS_DOORS)
                assert inside == name or is_door, f"{path} imports {name}"
            assert re.findall(r"\brecord\._\w+", path.read_text()) == [], path


@pytest.mark.parametrize("folder", ["kernel-image", "extensions/ipython"])
def test_what_runs_in_a_sandbox_imports_nothing_of_the_gateway(folder):
    assert "kernelgateway" not in {name.split(".")[0] for name in imports(ROOT / folder)}
