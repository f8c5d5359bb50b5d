"""Runs pairs of cells awake and across a sleep, and compares what the second cell gives.

    python -m tests.conversation.variables.differences FILE.toml...

A pair is a table of TOML with the cells `first` and `second`. `named` is what the result after the
sleep must say, for a pair that cannot come back whole. Each run has its own sandbox.
"""

import asyncio
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.settings.profile import DEFAULT_PRELOAD
from kernelgateway.wording.statuses import VARIABLE_NOTICES
from tests.talks import Talk, eventually, settings_for

PRELOAD = [*DEFAULT_PRELOAD, "pptx", "reportlab.platypus", "sympy", "plotly.express", "fpdf"]
PROFILES = {"default": {"pool": 1, "preload": PRELOAD, "limits": {"wall_seconds": 300}}}
# These hold the time at which they were written.
STAMPED = (".docx", ".gz", ".pdf", ".pptx", ".tar", ".xlsx", ".zip")


@dataclass
class Outcome:
    awake: dict
    slept: dict
    variables: str
    said: str
    # The second cell's result in a kernel that has saved its variables and lives on.
    saved: dict | None


def read(path):
    return tomllib.loads(Path(path).read_text())


async def until_preloaded(gateway):
    await eventually(lambda: gateway.services.pool._preloaders["default"].is_done, 900)


async def compare(gateway, pair, also_saved=False):
    awake, slept, saved = await asyncio.gather(
        _second_result(gateway, pair, None),
        _second_result(gateway, pair, "suspend"),
        _second_result(gateway, pair, "save_for_replay") if also_saved else asyncio.sleep(0),
    )
    assert awake.status == "ok", awake.text
    said = " ".join(notice.message for notice in slept.notices if notice.code in VARIABLE_NOTICES)
    return Outcome(_seen(awake), _seen(slept), slept.variables, said, saved and _seen(saved))


async def _second_result(gateway, pair, between):
    async with await Talk.start(gateway) as talk:
        await talk.ok(pair["first"])
        if between:
            await getattr(talk.conversation, between)()
        return await talk.run(pair["second"])


def _seen(result):
    return {
        **result.model_dump(include={"status", "stdout", "stderr", "value", "error", "displays"}),
        "files": {f.name: f.name.endswith(STAMPED) or f.sha256 for f in result.artifacts},
        "notices": [each.message for each in result.notices if each.code not in VARIABLE_NOTICES],
    }


async def _score(paths, folder):
    pairs = {name: pair for path in paths for name, pair in read(path).items()}
    counts = dict.fromkeys(("restored", "same", "named", "SILENT", "CHANGED BY SAVING", "bad"), 0)
    async with open_gateway(settings_for("local", Path(folder), PROFILES)) as gateway:
        await until_preloaded(gateway)
        for name, pair in pairs.items():
            try:
                outcome = await compare(gateway, pair, also_saved=True)
            except AssertionError as error:
                counts["bad"] += 1
                print(f"bad: {name}: it fails awake: {error}")
                continue
            verdict = (
                "same" if outcome.slept == outcome.awake else "named" if outcome.said else "SILENT"
            )
            other = outcome.slept
            if outcome.saved != outcome.awake:
                verdict, other = "CHANGED BY SAVING", outcome.saved
            counts[verdict] += 1
            counts["restored"] += outcome.variables == "restored"
            if verdict != "same" or outcome.said:
                print(f"{verdict}, {outcome.variables}: {name}: {outcome.said}")
            for key in (key for key in other if other[key] != outcome.awake[key]):
                print(f"    {key}: {outcome.awake[key]!r:.400}\n      then: {other[key]!r:.900}")
    print(f"Of {len(pairs)} pairs:", ", ".join(f"{n} {name}" for name, n in counts.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        asyncio.run(_score(sys.argv[1:], data))
