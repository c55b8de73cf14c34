"""Reads C++ files as text, without a compiler. Steps of a build use a copy, so it needs no library."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_MACRO = re.compile(r"^[ \t]*#[ \t]*(?:define|undef)[ \t]+(\w+)", re.MULTILINE)
_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(?:(if)|(endif)|include[ \t]*[<"]([^>"\n]+))', re.MULTILINE)
_GUARD = re.compile(r"\s*#\s*ifndef\s+(\w+)\s*#\s*define\s+\1\b")


@cache
def code(path: Path) -> str:
    """The file without its comments."""
    return _COMMENT.sub(lambda match: match[1] or "", path.read_text(encoding="utf-8-sig", errors="replace"))


def sets_macros_for_headers(path: Path, harmless: Collection[str] = ()) -> bool:
    """Whether a macro is set before some include, which it may be meant to affect."""
    text = code(path)
    last = max((match.start() for match in _INCLUDE.finditer(text)), default=0)
    return any(name not in harmless for name in _MACRO.findall(text[:last]))


def every_include(text: str) -> list[str]:
    return _INCLUDE.findall(text)


def certain_includes(text: str) -> list[str]:
    """Those under no `#if` but the file's include guard."""
    depth, names = -bool(_GUARD.match(text)), []
    for opens, closes, name in _DIRECTIVE.findall(text):
        depth += bool(opens) - bool(closes)
        if name and depth <= 0:
            names.append(name)
    return names


class Includes:
    """Which of a project's own files each file includes. `read` names the includes of one text."""

    def __init__(
        self,
        roots: Sequence[Path],
        read: Callable[[str], list[str]] = every_include,
        exists: Callable[[Path], bool] = Path.is_file,
    ) -> None:
        self.roots, self._read, self._exists = roots, read, exists
        self._direct: dict[Path, list[Path]] = {}

    def find(self, name: str, *beside: Path) -> Path | None:
        paths = (Path(os.path.normpath(root / name)) for root in (*beside, *self.roots))
        return next((path for path in paths if self._exists(path)), None)

    def direct(self, path: Path) -> list[Path]:
        if path not in self._direct:
            found = (self.find(name, path.parent) for name in self._read(code(path)))
            self._direct[path] = [header for header in found if header]
        return self._direct[path]

    def reached(self, path: Path) -> set[Path]:
        seen: set[Path] = set()
        waiting = [path]
        while waiting:
            new = set(self.direct(waiting.pop())) - seen
            seen |= new
            waiting += new
        return seen
