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
# Follows a three-character prefix, and checks that the prefix starts a word or a line in a repr.
_BEGAN = r"(?:(?<![\w-]...)|(?<=\\[nrt]...))"
_IS = r"""[\\"' \t:=]{1,10}+"""
# Ordinary words and years, as in "Certificates/Warrants" or "Bratislava-North-2024". Words in
# small letters with hyphens alone could be a passphrase, and do not count.
_WORD = r"(?:[A-Z]?[a-z]{1,18}+|[A-Z]{1,18}+|\d{4})"
_NOT_WORDS = rf"(?!(?=[A-Z]|[a-z-]{{1,60}}+/)(?:{_WORD}[/-]){{1,8}}+{_WORD}\.?(?![\w.~+/=-]))"
# "ASIA" begins many names of regions. What follows it in a key is base 32, and begins with one of
# these words less than once in a million keys.
_NOT_A_REGION = r"(?!N?(?:PACIFIC|REGION|MARKET|SALES|TOTAL|NORTH|SOUTH|CENTRAL|REVENUE|EXPORT))"
# In "http://example.org:80?mail=a@b.org" the colon and the @ belong to a port and a query. Clients
# of databases take the same characters as part of a user or password, so only web URLs count.
_WEB = r"(?:(?<=http://)|(?<=https://))"
_PORT = r"(?:localhost|[\w-]{1,63}+\.[\w.-]{1,253}+):\d{1,5}+[?#,;|')]"
_NOT_A_HOST = rf"(?!{_WEB}(?:{_PORT}|[^\s/:@?#,|\"]{{0,256}}+[?#,|]))"
# Matching takes linear time, because each pattern is bounded, or cannot fail after its open-ended
# run, or starts only where such a run starts. Where a shape has a group, the group is the secret.
# Each starts with a literal character, which lets the search pass over all others quickly.
_SHAPES = re.compile(
    "|".join(
        [
            r"AKIA(?<!SLOVAKIA)[A-Z0-9]{16}(?![A-Z0-9])",  # AWS
            rf"ASIA{_NOT_A_REGION}[A-Z2-7]{{16}}(?![A-Z0-9])",
            *(rf"{s}(?i:ecret_?access_?key){_IS}([A-Za-z0-9/+]{{40,}})" for s in "Ss"),
            r"AccountKey=([A-Za-z0-9/+]{40,}=*)",  # Azure
            r"AIza[\w-]{35,}|ya29\.[\w-]{30,}|GOCSPX-[\w-]{24,}",  # Google
            r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,}|glpat-[\w-]{20,}",
            r"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}",  # Slack
            r"hooks\.slack\.com/services/([\w/]{20,})",
            r"sk-(?:ant|proj|svcacct|admin)-[\w-]{20,}",  # Anthropic, OpenAI
            rf"sk-{_BEGAN}{_NOT_WORDS}(?=[\w-]{{0,60}}[A-Z0-9]|[a-z]{{32}})[\w-]{{20,}}",
            *(rf"{s}k_(?:live|test)_[A-Za-z0-9]{{16,}}" for s in "sr"),  # Stripe
            r"whsec_[A-Za-z0-9]{24,}",
            r"hf_[A-Za-z0-9]{30,}|npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{30,}",
            r"SG\.[\w-]{22}\.[\w-]{43,}",  # SendGrid
            rf"eyJ{_BEGAN}[\w-]{{8,}}+\.[\w-]{{2,}}+(?:\.[\w-]*)?",  # JSON Web Token
            *(rf"{b}earer {_NOT_WORDS}([\w.~+/-]{{20,}}=*)" for b in "Bb"),
            *(rf"{a}uthorization{_IS}[Bb]earer ([\w.~+/-]{{20,}}=*)" for a in "Aa"),
            *(rf"{a}uthorization{_IS}(?:Basic|[Tt]oken) ([\w.~+/-]{{8,}}=*)" for a in "Aa"),
            # A password in a URL.
            rf"://{_NOT_A_HOST}[^\s/:@\"]{{0,256}}+:([^\s/@\"]{{1,256}}+)@",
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
