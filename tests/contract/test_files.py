import hashlib

import pytest

from tests.talks import CALLER, notices

NAMES = ["一月.csv", "二月.csv", "reçu 1.csv", "-rf", "a" * 200]


async def test_names_survive_both_ways(talk):
    for name in NAMES:
        assert (await talk.upload(name, name.encode())).path == f"/inputs/{name}"
    result = await talk.ok(f"for name in {NAMES}: shutil.copy(f'/inputs/{{name}}', name)")
    assert {artifact.name for artifact in result.artifacts} == set(NAMES)
    for name in NAMES:
        assert await talk.download(name) == name.encode()


async def test_inputs_in_folders_are_read_replaced_and_never_written(talk):
    names = ["2024/jan.csv", "2024/reçus/二月.csv", "2024/" + f"{'d' * 60}/" * 15 + "deep.csv"]
    for name in [names[0], *names]:
        added = await talk.upload(name, b"n\n1\n")
        assert (added.path, added.summary["rows"]) == (f"/inputs/{name}", 1)
    await talk.upload(names[0], b"n\n2\n")
    found = "sorted(str(p)[8:] for p in pathlib.Path('/inputs/2024').rglob('*.csv'))"
    assert await talk.value(f"import pathlib; {found} == {sorted(names)}") == "True"
    assert await talk.value("open('/inputs/2024/jan.csv').read()") == repr("n\n2\n")
    assert (await talk.events())[-1].opened == ["2024/jan.csv"]
    refused = await talk.run("open('/inputs/2024/reçus/new', 'w')")
    assert refused.error.name in ("OSError", "PermissionError")


async def test_an_input_is_summarized_and_can_be_replaced(talk):
    await talk.upload("table.csv", b"a,b\n1,2\n")
    added = await talk.upload("table.csv", b"a,b\n1,2\n3,4\n")
    assert added.summary["rows"] == 2
    assert (
        await talk.value("import pandas; int(pandas.read_csv('/inputs/table.csv').b.sum())") == "6"
    )
    assert (await talk.events())[-1].opened == ["table.csv"]


async def test_a_large_file_travels_unaltered_both_ways(talk):
    data = b"".join(hashlib.sha256(bytes(n)).hexdigest().encode() for n in range(999)) * 100
    await talk.upload("large.txt", data)
    (artifact,) = (await talk.ok("shutil.copy('/inputs/large.txt', 'copy.txt')")).artifacts
    assert artifact.sha256 == hashlib.sha256(data).hexdigest()
    assert await talk.download("copy.txt") == data


async def test_only_changes_are_reported(talk):
    await talk.ok("os.mkdir('d')\nfor n in ('a', 'b', 'd/c'): open(n, 'w').write('1')")
    assert (await talk.ok("open('a').read()")).artifacts == []
    result = await talk.run("open('d/c', 'w').write('2'); os.unlink('b'); 1 / 0")
    assert (result.status, [artifact.name for artifact in result.artifacts]) == ("error", ["d/c"])
    assert (await talk.events())[-1].deleted == ["b"]
    assert [artifact.name for artifact in talk.conversation.artifacts()] == ["a", "d/c"]


@pytest.mark.parametrize(
    "change",
    [
        "s = os.stat('a'); open('a', 'w').write('2'); os.utime('a', ns=(0, s.st_mtime_ns))",
        "import mmap\nwith open('a', 'r+b') as f, mmap.mmap(f.fileno(), 1) as m: m[:] = b'2'",
        "open('b', 'w').write('2'); os.replace('b', 'a')",
        "open('a', 'w').write('2'); os.chmod('a', 0)",
    ],
    ids=["time put back", "mmap", "renamed over", "unreadable"],
)
async def test_a_quiet_change_is_noticed(talk, change):
    await talk.ok("open('a', 'w').write('1'); time.sleep(0.06)")
    await talk.ok(change)
    assert await talk.download("a") == b"2"


@pytest.mark.parametrize(
    "code", ["os.symlink('/etc/passwd', 'x')", "os.symlink('/', 'x')", "os.mkfifo('x')"]
)
async def test_links_and_special_files_get_a_notice(talk, code):
    result = await talk.ok(code)
    assert (result.artifacts, notices(result)) == ([], ["not_a_regular_file"])


@pytest.mark.parametrize("name", [b"bad\xff", b"two\nlines"])
async def test_a_name_that_cannot_be_recorded_gets_a_notice(talk, name):
    result = await talk.ok(f"open({name}, 'w').close()")
    assert (result.artifacts, notices(result)) == ([], ["bad_file_name"])


async def test_a_very_deep_tree_does_no_harm(tight):
    result = await tight.ok(
        "for _ in range(40): os.mkdir('d' * 200); os.chdir('d' * 200)\nos.chdir('/outputs')"
    )
    assert notices(result) == ["not_a_regular_file"]


async def test_files_shadow_no_module_after_a_restart(talk):
    await talk.ok(
        "for name in ('random', 'json', 'csv', 'mine'): open(f'{name}.py', 'w').write('x = 7')"
    )
    await talk.conversation.restart(CALLER)
    assert await talk.value("import csv, random, mine; random.randrange(1), mine.x") == "(0, 7)"


async def test_an_input_that_e2b_wrote_is_at_its_path_after_any_ending(own_talk):
    talk = own_talk
    for name in ("home/user/e2b/a.csv", "tmp/b.csv"):
        await talk.upload(name, b"n\n1\n")
    read = "import pandas; [len(pandas.read_csv(p)) for p in ('e2b/a.csv', '/tmp/b.csv')]"
    spoil = "import os; print(2, file=open('/home/user/e2b/a.csv', 'a'), flush=True)"
    assert (await talk.run(f"{spoil}; os._exit(1)")).status == "crashed"
    result = await talk.ok(read)
    assert (result.value, result.artifacts) == ("[1, 1]", [])
    assert [artifact.name for artifact in (await talk.ok(spoil)).artifacts] == ["e2b/a.csv"]
    assert await talk.value(read) == "[2, 1]"
    await talk.upload("home/user/e2b/a.csv", b"n\n")
    assert await talk.value(read) == "[0, 1]"
    replaced = await talk.ok("os.remove('/tmp/b.csv'); open('/tmp/b.csv', 'w').close()")
    assert "/tmp/b.csv will be /inputs/tmp/b.csv again in the next cell" in replaced.stderr
    assert await talk.value(read) == "[0, 1]"


async def test_uploads_in_a_row_each_get_their_own_summary_and_leave_no_process(talk):
    await talk.ok("import os")
    tables = {"one.csv": b"a\n1\n", "no.xlsx": b"PK\3\4", "two.csv": b"b,c\n1,2\n3,4\n"}
    one, broken, two = [(await talk.upload(*table)).summary for table in tables.items()]
    assert (one["rows"], list(broken), two["rows"]) == (1, ["error"], 2)
    # A cell cannot look into the supervisor or the paused copy, but could into a worker.
    seen = "[p for p in os.listdir('/proc') if p.isdigit() and os.path.exists(f'/proc/{p}/cwd')]"
    assert await talk.value(f"{seen} == [str(os.getpid())]") == "True"
