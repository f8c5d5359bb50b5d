"""Finding secrets in inert text, and masking them.

Secrets are found in all the text at hand before any of it is cut, so a cap never splits one.
Masking keeps newlines, so the lines of a text can be counted before or after it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from kernelgateway.outputs.characters import inert

MASK = "[redacted]"
Span = tuple[int, int]

_LONGEST_SHAPE = 4096
_IS = r"""[\\"' \t:=]{1,10}+"""
# What people name things with: "migration", "MedicaidPlus2024", "EMEA", "FY24", "v2", "3D".
# A random key of 24 characters reads as such words a few times in a million.
_WORD = (
    r"(?:(?:[A-Z]?[a-z]{2,18}+(?![a-z])|\d{2,20}+(?!\d)){1,8}+\d?"
    r"|[A-Z]{1,18}+\d{0,8}+|[a-z]\d{0,8}+|\d[A-Za-z]?)(?![A-Za-z0-9])"
)
_NOT_WORDS = (
    rf"(?!(?![0-9a-f]{{32}})/?{_WORD}(?:[-_/.]{{1,3}}+{_WORD}){{0,15}}+(?![+=~]|[-_/.]{{1,9}}\w))"
)
# Follows a prefix of three characters, which is too short to tell a key from part of a name.
_NOT_IN_A_NAME = r"(?:(?<![\d_-]...)|(?<=%.....))"
_MIXED_CASE = r"(?=[\w-]{24})(?=[\w-]{0,40}[a-z])(?=[\w-]{0,40}[A-Z])"
# "ASIA" begins many names of regions. What follows it in a key is base 32, and begins with one of
# these words less than once in a million keys.
_NOT_A_REGION = r"(?!N?(?:PACIFIC|REGION|MARKET|SALES|TOTAL|NORTH|SOUTH|CENTRAL|REVENUE|EXPORT))"
# In "http://example.org:80?mail=a@b.org" the colon and the @ belong to a port and a query. Clients
# of databases take the same characters as part of a user or password, so only web URLs count.
_WEB = r"(?:(?<=http://)|(?<=https://))"
_PORT = r"(?:localhost|[\w-]{1,63}+\.[\w.-]{1,253}+):\d{1,5}+[?#,;|')]"
_NOT_A_HOST = rf"(?!{_WEB}(?:{_PORT}|[^\s/:@?#,|\"]{{0,256}}+[?#,|]))"
# "${DB_PASSWORD}", "{password}", "<password>" and "***" stand where a password would.
_NOT_A_PLACEHOLDER = r"(?!(?:\$?\{[A-Za-z_]{1,40}\}|<[A-Za-z_]{1,40}>|\*{1,40})@)"


def _starting_a_word(prefix: str) -> str:
    """A pattern to follow `prefix`. A word also starts after an escape, such as \\n or %3D."""
    letters = "A-Z" if prefix.isupper() else "A-Za-z"
    ends = re.escape(prefix)
    return rf"(?:(?<![{letters}]{ends})|(?<=\\[nrt]{ends})|(?<=%[0-9A-Fa-f]{{2}}{ends}))"


def _keys(prefixes: str, body: str, *, in_names_too: bool = False) -> list[str]:
    """Patterns for keys with these prefixes.

    A prefix may also be the end of a word, as "sk-proj-" is in "task-proj-". What follows must
    then look random. With `in_names_too`, names begin so as well, and words are never a key.
    """
    return [
        rf"{re.escape(prefix)}(?:{_starting_a_word(prefix)}{_NOT_WORDS if in_names_too else ''}"
        rf"|{_MIXED_CASE}{_NOT_WORDS}){body}"
        for prefix in prefixes.split()
    ]


# Matching takes linear time, because each pattern is bounded, or cannot fail after its open-ended
# run, or starts only where such a run starts. Where a shape has a group, the group is the secret.
# Each starts with a literal character, which lets the search pass over all others quickly.
_SHAPES = re.compile(
    "|".join(
        [
            rf"AKIA{_starting_a_word('AKIA')}[A-Z0-9]{{16}}(?![A-Z0-9])",  # AWS
            rf"ASIA{_starting_a_word('ASIA')}{_NOT_A_REGION}[A-Z2-7]{{16}}(?![A-Z0-9])",
            *(rf"{s}(?i:ecret_?access_?key){_IS}{_NOT_WORDS}([A-Za-z0-9/+]{{40,}})" for s in "Ss"),
            r"AccountKey=([A-Za-z0-9/+]{40,}=*)",  # Azure
            *_keys("AIza", r"[\w-]{35,}"),  # Google
            *_keys("ya29.", r"[\w-]{30,}"),
            *_keys("GOCSPX-", r"[\w-]{24,}"),
            *_keys("ghp_ gho_ ghu_ ghs_ ghr_ hf_", "[A-Za-z0-9]{30,}", in_names_too=True),
            *_keys("github_pat_", r"\w{22,}", in_names_too=True),
            *_keys("glpat-", r"[\w-]{20,}"),
            *_keys("xoxa- xoxb- xoxe- xoxp- xoxr- xoxs-", r"[\w-]{10,}"),  # Slack
            *_keys("xapp-", r"\d-[\w-]{10,}"),
            r"hooks\.slack\.com/services/([\w/]{20,})",
            # Anthropic, OpenAI
            *_keys("sk-ant- sk-proj- sk-svcacct- sk-admin-", r"[\w-]{20,}", in_names_too=True),
            rf"sk-{_starting_a_word('sk-')}{_NOT_IN_A_NAME}{_NOT_WORDS}"
            r"(?=[\w-]{0,60}[A-Z0-9]|[a-z]{32})[\w-]{20,}",
            # Stripe
            *_keys("sk_live_ sk_test_ rk_live_ rk_test_", "[A-Za-z0-9]{16,}", in_names_too=True),
            *_keys("whsec_", "[A-Za-z0-9]{24,}"),
            *_keys("npm_", "[A-Za-z0-9]{36,}", in_names_too=True),
            *_keys("pypi-AgE", r"[\w-]{30,}"),
            r"SG\.[\w-]{22}\.[\w-]{43,}",  # SendGrid
            # JSON Web Token
            rf"eyJ{_starting_a_word('eyJ')}{_NOT_IN_A_NAME}"
            r"[\w-]{8,}+\.[\w-]{2,}+(?:\.[\w-]*)?",
            # Small letters with hyphens alone could be a passphrase.
            rf"Bearer (?:(?=[a-z-]{{20}})|{_NOT_WORDS})([\w.~+/-]{{20,}}=*)",
            rf"bearer {_NOT_WORDS}([\w.~+/-]{{20,}}=*)",
            *(rf"{a}uthorization{_IS}(?:[Bb]earer|[Tt]oken) ([\w.~+/-]{{20,}}=*)" for a in "Aa"),
            *(
                rf"{a}uthorization{_IS}(?:Basic|[Tt]oken) {_NOT_WORDS}([\w.~+/-]{{8,}}=*)"
                for a in "Aa"
            ),
            # A password in a URL.
            rf"://{_NOT_A_HOST}[^\s/:@\"]{{0,256}}+:{_NOT_A_PLACEHOLDER}([^\s/@\"]{{1,256}}+)@",
        ]
    ),
    re.ASCII,
)
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_BODY = re.compile(
    r"\A[ \t]*+[A-Za-z0-9+/=]*+[ \t]*+\Z|\A(?:Proc-Type|DEK-Info|Version|Comment): "
    r"|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40}"
)
_NAMES_A_NEWLINE = re.compile(r"\n|\\n|\\s\\S|\\S\\s|\(\?[a-z]*s")
_PLAIN = re.compile(r"[\w.~-]+", re.ASCII)
_LINE = re.compile(r".+")


class Redactor:
    def __init__(self, patterns: Sequence[re.Pattern[str]] = (), secrets: Sequence[str] = ()):
        self._patterns = patterns
        self._literals = {form for secret in secrets for form in _forms(secret) if form.strip()}
        # How far from the edge of a gap a piece of a secret can reach.
        self.margin = max([_LONGEST_SHAPE, *map(len, self._literals)])
        # Whether text may be released line by line, or only when all of it has been seen.
        self.by_line = not any("\n" in literal for literal in self._literals) and not any(
            p.flags & re.DOTALL or _NAMES_A_NEWLINE.search(p.pattern) for p in patterns
        )
        self.masked = False

    def redact(self, text: str, start: int = 0, end: int | None = None) -> str:
        """`text[start:end]` without secrets. The text around it is only looked at."""
        return self.mask(text, self.find(text), start, len(text) if end is None else end)

    def find(self, text: str, *, in_key: bool = False) -> list[Span]:
        """Where the secrets are: in order, and apart from each other."""
        found = private_keys(text, in_key=in_key)[0]
        found += [match.span(match.lastindex or 0) for match in _SHAPES.finditer(text)]
        for literal in self._literals:
            at = text.find(literal)
            while at >= 0:
                found.append((at, at + len(literal)))
                at = text.find(literal, at + 1)
        found += self._find_patterns(text)
        merged: list[Span] = []
        for start, end in sorted(found):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            elif start < end:
                merged.append((start, end))
        return merged

    def mask(self, text: str, spans: list[Span], start: int, end: int) -> str:
        parts = []
        for index in range(bisect_right(spans, start, key=lambda span: span[1]), len(spans)):
            first, last = max(spans[index][0], start), min(spans[index][1], end)
            if first >= end:
                break
            parts += [text[start:first], _LINE.sub(MASK, text[first:last])]
            start = last
            self.masked = True
        return "".join(parts) + text[start:end]

    def _find_patterns(self, text: str) -> Iterator[Span]:
        for pattern in self._patterns:
            yield from (match.span() for match in pattern.finditer(text))
        if self._patterns and "\n" in text:
            # Each line alone too, so that `^` and `$` do not depend on how the text arrived.
            for line in _LINE.finditer(text):
                for pattern in self._patterns:
                    for match in pattern.finditer(line[0]):
                        yield line.start() + match.start(), line.start() + match.end()


def private_keys(text: str, *, in_key: bool) -> tuple[list[Span], bool]:
    """Find PEM private keys, also with a first or last line missing; say if one is still open."""
    if not in_key and "PRIVATE KEY" not in text:
        return [], False
    spans: list[Span] = []
    unclaimed: list[Span] = []
    for line in _LINE.finditer(text):
        start, edges = line.start(), list(_KEY_EDGE.finditer(text, *line.span()))
        for edge in edges:
            if edge[1] == "END":
                spans += [*unclaimed, (start, edge.end())]
                start = edge.end()
            elif not in_key:
                start = edge.start()
            in_key, unclaimed = edge[1] == "BEGIN", []
        if edges or _KEY_BODY.search(line[0]):
            if in_key:
                spans.append((start, line.end()))
            elif not edges:
                unclaimed.append(line.span())
        else:
            in_key, unclaimed = False, []
    return spans, in_key


def _forms(secret: str) -> list[str]:
    """A secret as print, repr, JSON and a URL would show it, and each long line of it."""
    if _PLAIN.fullmatch(secret):
        return [secret]
    lines = [line.strip() for line in secret.splitlines()]
    forms = [secret.strip(), repr(secret)[1:-1], json.dumps(secret)[1:-1]]
    forms += [quote(secret, safe="", errors="replace"), *(line for line in lines if len(line) >= 8)]
    return [inert(form) for form in forms] if secret.strip() else []
