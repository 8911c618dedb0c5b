# SPDX-License-Identifier: LGPL-2.1-or-later
"""The command's messages: in terms of its options and sources, and with no secret in them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping

from ._inputs import without_password

# The command's exit statuses. A signal's number is added to the last.
FAILED, MISUSED, SIGNALLED = 1, 2, 128

# Mistyped ones too. The example in the advice on passwords is none of the user's.
_URI = re.compile(r"\b[a-z][a-z0-9+.-]*(?::/+|//)(?!/|user:password@)\S*[^\s'\"`.,:;)]", re.I)
# What stands in quotes, what a Python model has raised, and a list of a model's labels.
_USERS_TEXT = (
    r"(?<!\w)'.*?'(?!\w)",
    r"\b(?:\w+(?:Error|Exception):|Traceback \()[\s\S]*",
    r"(?<=labels)(?: that were found| are)?: .*?\.(?= [A-Z]|$)",
)
_PHRASES = {
    r"^dlpack[a-z]+\d*: ": "",
    r"gst-inspect-1\.0(?: dlpack[a-z]+)?": "gst-dlpack --help",
    r"(?<=path) in `uri`| on dlpack[a-z]+": "",
    r"\bSet `uri` to": "Give",
    r"Check `uri`, and that the source": "Check the URI, and that the source",
    r"with dlpackurisrc and": "with",
    r"max-size-buffers on queues, or ": "",
    r"\bin `uri`": "in the URI",
    r"`uri`": "the source",
    r"Set it on the element": "Give it as an option",
    r"Leave the property empty": "Leave that option out",
    r"\b[Tt]he (?:property|setting) (?=[a-z-]+(?:=| appl| and ))": "",
    r"no detector upstream can find": "the model never finds",
    r",? or (?:set )?(?:postprocess=|to )none for the raw tensors": "",
    r"Set postprocess=none for the raw tensors": "Python's Pipeline can give the raw tensors",
}
_ELEMENTS = {
    "dlpackinfer": "the model",
    "dlpackurisrc": "the source",
    "dlpackoverlay": "the drawing",
    "dlpacktrack": "the tracker",
    "dlpackzones": "the zones",
}
# Most names are ordinary words too. These, and those with a hyphen, never are.
_JARGON = ("postprocess", "roi", "iou")
_BEFORE_NAMES = (
    r"[Ss]et|[Ll]eave(?: out)?|[Cc]heck|raise|Lower|without|contradicts|value of|out of"
    r"|, or(?= \S+ to )"
)
_AFTER_NAMES = r"is|has|names|applies|apply|cannot"


def say(text: str) -> None:
    try:
        print(f"gst-dlpack: {text}", file=sys.stderr, flush=True)
    except OSError:
        # The terminal or the reader has gone. The outputs must still be completed.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def hide_secrets(text: str, typed: Iterable[str] = ()) -> str:
    """For a message that may repeat a URI which was given in the wrong place.

    Only the words that were `typed` tell where a URI with a space in it ends.
    """
    for word in typed:
        if found := _URI.search(word):
            uri = word[found.start() :]
            text = text.replace(uri, without_password(uri))
    return _URI.sub(lambda found: without_password(found[0]), text)


class Translator:
    """Rewrites what elements say. `options` has the option for each property."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = options
        # Replaced whole, since a reload adds to them on another thread.
        self._typed: frozenset[str] = frozenset()
        self._secrets: frozenset[str] = frozenset()
        name = "|".join(sorted(options, key=len, reverse=True))
        jargon = "|".join(each for each in options if "-" in each or each in _JARGON)
        names = rf"`?(?:{name})`?(?![\w=-])"
        several = rf"{names}(?:(?:,? or |, | and ){names})*"
        self._name = re.compile(rf"`?\b({name})(?![\w-])`?")
        self._setting = re.compile(rf"(?<![\w=,`/.-])({name})=(true\b)?")
        self._mention = re.compile(
            rf"\b(?:{_BEFORE_NAMES}) (?P<a>{several})"
            rf"|(?:^|(?<=[.:] ))(?P<b>{several})(?= (?:{_AFTER_NAMES}) )"
            rf"|(?<![\w`/.-])(?P<c>`?(?:{jargon})(?![\w=-])`?|`(?:transport|surfaces)`)"
        )

    def learn(self, typed: Iterable[object], secrets: Iterable[str]) -> None:
        """The values of options, which stay as they are, and what must never be shown."""
        self._typed |= {each for each in typed if isinstance(each, str)}
        self._secrets |= set(secrets)

    def __call__(self, text: str, source: str = "") -> str:
        """`source` is the name of the input that it is about."""
        # A word that has only letters cannot be told from the message's own.
        own = [source, *(word for word in self._typed if not re.fullmatch(r"[\w-]*", word))]
        known = [re.escape(word) for word in own if word in text and not word.startswith("-")]
        known = sorted(filter(None, known), key=len, reverse=True)
        patterns = [*(f"'{each}'" for each in known), *_USERS_TEXT]
        patterns += [rf"(?<![\w=]){each}(?!\w)" for each in known if "/" in each or "." in each]
        kept: list[str] = []

        def keep(found: re.Match[str]) -> str:
            is_source = found[0].strip("'") == source
            kept.append(found[0] if is_source else hide_secrets(found[0], self._typed))
            return "\0"

        rest = self._rewrite(re.sub("|".join(patterns), keep, text))
        return self.hide(re.sub("\0", lambda _: kept.pop(0), hide_secrets(rest, self._typed)))

    def hide(self, text: str) -> str:
        """Only takes out what the environment has put in the paths of URIs."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _rewrite(self, text: str) -> str:
        for phrase, replacement in _PHRASES.items():
            text = re.sub(phrase, replacement, text)
        for element, noun in _ELEMENTS.items():
            text = re.sub(rf"(?:^|(?<=\. )){element}\d*", noun.capitalize(), text)
            text = re.sub(rf"\b(?:an? |any )?{element}\d*", noun, text)
        text = self._mention.sub(self._spell_names, text)
        return self._setting.sub(lambda m: self._options[m[1]] + ("" if m[2] else " "), text)

    def _spell_names(self, found: re.Match[str]) -> str:
        names = found["a"] or found["b"] or found["c"]
        return found[0].removesuffix(names) + self._name.sub(lambda m: self._options[m[1]], names)
