"""The rules: which names each one covers, what a profile does about it, and what to do instead."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from kernelgateway.events import Image
from kernelgateway.policy.names import Name
from kernelgateway.settings.policy import Action
from kernelgateway.settings.profile import Profile
from kernelgateway.wording import packages
from kernelgateway_runtime.shells import has_shell

_EXEC_SUFFIXES = ("l", "le", "lp", "lpe", "v", "ve", "vp", "vpe")
_COVERS = {
    "shell": [
        "os.system",
        "os.popen",
        "subprocess.getoutput",
        "subprocess.getstatusoutput",
        "asyncio.create_subprocess_shell",
        *(f"get_ipython().{m}" for m in ("system", "system_raw", "system_piped", "getoutput")),
    ],
    "subprocess": [
        "subprocess",
        "asyncio.create_subprocess_exec",
        "os.posix_spawn",
        "os.posix_spawnp",
        "pty.spawn",
        *(f"os.{verb}{suffix}" for verb in ("exec", "spawn") for suffix in _EXEC_SUFFIXES),
    ],
    "eval": ["builtins.eval"],
    "exec": ["builtins.exec"],
    "ctypes": ["ctypes"],
    "socket": ["socket"],
}

# Functions that run a command. Each has the words that it puts before the command, and the source
# of the value that it returns on success.
RUNNERS: dict[Name, tuple[tuple[str, ...], str]] = {
    ("get_ipython()", "system"): ((), "None"),
    ("get_ipython()", "getoutput"): ((), "[]"),
    ("os", "system"): ((), "0"),
    ("os", "popen"): ((), "__import__('io').StringIO()"),
    ("subprocess", "call"): ((), "0"),
    ("subprocess", "check_call"): ((), "0"),
    ("subprocess", "check_output"): ((), "b''"),
    ("subprocess", "getoutput"): ((), "''"),
    ("subprocess", "run"): ((), "__import__('subprocess').CompletedProcess([], 0, '', '')"),
    ("subprocess", "Popen"): ((), ""),
    ("pip", "main"): (("pip",), "0"),
    ("pip", "_internal", "main"): (("pip",), "0"),
    ("pip", "_internal", "cli", "main", "main"): (("pip",), "0"),
    ("micropip", "install"): (("pip", "install"), ""),
    ("piplite", "install"): (("pip", "install"), ""),
}

_USE_PYTHON = (
    "Use Python instead: pathlib, os and shutil for files, zipfile for archives, "
    "importlib.metadata for package versions."
)
_INSTEAD = {
    "shell": f"Shell commands do not run here. {_USE_PYTHON}",
    "subprocess": f"Other programs do not run here. {_USE_PYTHON}",
    "eval": "Write the expression out, or use ast.literal_eval or json.loads for data.",
    "exec": "Put the code in the cell itself.",
    "ctypes": "Use Python and the installed packages instead of native calls.",
    "socket": "Use urllib or requests for the URLs that this profile allows.",
    "every_cell": "This profile runs no code.",
    "unparsed": "Check the syntax, and write it in a plainer way.",
    "too_complex": "Split it into smaller cells, nest less, and upload data as an input file.",
}


class Index:
    """Finds the rules that cover a name: the built-in ones and the operator's own."""

    def __init__(self, own: Iterable[str]) -> None:
        self.by_name: dict[Name, list[str]] = {}
        self.by_method: dict[str, list[str]] = {}
        for rule, names in _COVERS.items():
            for name in names:
                self.by_name[tuple(name.split("."))] = [rule]
        for name in own:
            parts = tuple(name.split("."))
            # A value's type is not known before it runs, so a method is matched by its name.
            if len(parts) > 1 and (parts[-2] == "*" or parts[-2][0].isupper()):
                self.by_method.setdefault(parts[-1], []).append(f"name:{name}")
            else:
                self.by_name.setdefault(parts, []).append(f"name:{name}")
        self.prefixes = {n[:i] for n in (*self.by_name, *RUNNERS) for i in range(1, len(n) + 1)}

    def covering(self, name: Name) -> Iterator[str]:
        for length in range(1, len(name) + 1):
            yield from self.by_name.get(name[:length], ())

    def mentioned(self, words: set[str]) -> Iterator[tuple[str, str]]:
        """The rules, with their names, that code made of these words could possibly match."""
        for name, rules in self.by_name.items():
            written = name[1:] if name[0] == "builtins" else name
            if words.issuperset(written):
                yield from ((rule, ".".join(name)) for rule in rules)
        for method, rules in self.by_method.items():
            if method in words:
                yield from ((rule, method) for rule in rules)


@lru_cache(maxsize=256)
def index(own: tuple[str, ...]) -> Index:
    return Index(own)


def action(rule: str, profile: Profile, image: Image) -> Action:
    if rule.startswith("name:"):
        return profile.policy.names[rule.removeprefix("name:")]
    chosen: Action | None = getattr(profile.policy.rules, rule)
    if chosen:
        return chosen
    if rule == "subprocess":
        return "allow" if profile.allow_processes else "deny"
    return "allow" if profile.allow_shell and has_shell(image.programs) else "deny"


def action_if_idle(rule: str, profile: Profile, image: Image) -> Action:
    """For a mention that starts nothing, such as an import: a default `deny` becomes `flag`.

    The check reads one cell, so it misses a later cell's use of a name that this one imports. The
    sandbox refuses such a subprocess with an error. But `system` fails without one, or even runs
    where processes are allowed, so the shell rule makes no exception.
    """
    usual = action(rule, profile, image)
    by_default = rule == "subprocess" and not profile.policy.rules.subprocess
    return "flag" if by_default and usual == "deny" else usual


def _instead_of_installing(wanted: Iterable[str], image: Image) -> str:
    names = {packages.package_of(re.split(r"[^\w.-]", requirement)[0]) for requirement in wanted}
    advice = packages.instead_of(names, image.packages)
    # If another version of an installed package was asked for, show the installed one.
    shown = {name for name in image.packages if packages.package_of(name) in names}
    if not advice:
        shown.update(packages.main_packages(image.packages))
    if shown:
        listed = ", ".join(f"{name} {image.packages[name]}" for name in sorted(shown))
        advice.append(f"Installed packages include {listed}.")
    return " ".join(["Packages cannot be installed here.", *advice])


def instead(rule: str, wanted: Iterable[str], profile: Profile, image: Image) -> str:
    if rule == "install":
        return _instead_of_installing(wanted, image)
    if rule == "shell" and profile.allow_shell and not profile.policy.rules.shell:
        return f"This profile's image has no shell. {_USE_PYTHON}"
    return _INSTEAD.get(rule, "This profile forbids that name. Do the job without it.")
