# SPDX-License-Identifier: LGPL-2.1-or-later
"""The properties of a run's elements, as the command and Ray take them."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._description import quote, to_text

# These say where the frames are and how to read them, which is the same for each model.
FOR_ALL_MODELS = ("device", "zero-copy", "colorimetry")
# What one stream's dlpackinfer may have of its own, on a model that is loaded already.
FOR_EACH_STREAM = (
    *("threshold", "iou", "top-k", "classes", "min-size", "roi", "every", "tiles", "tile-overlap"),
    *("tone-map", "deinterlace", "leaky", "max-in-flight"),
)
# What a run sets by itself, or takes from dlpackinfer's settings.
_NOT_FOR_USERS = {"dlpackurisrc": ("uri", "stream-name", "on-error", "device", "zero-copy")}


@dataclasses.dataclass(frozen=True)
class Property:
    name: str
    blurb: str
    default: Any
    choices: list[str]


def properties_of(element: str) -> list[Property]:
    listed = [Property(*fields) for fields in _native.Element.properties(element) or []]
    return [each for each in listed if each.name not in _NOT_FOR_USERS.get(element, ())]


def check(element: str, properties: dict[str, object]) -> None:
    """Refuses a wrong name or value now, and not once for each input when it starts.

    A quotient such as 1/255 becomes a number, since a description cannot hold one.
    """
    sample = _native.Pipeline.parse(f"{element} name={element}").bin().child(element)
    for name, value in properties.items():
        sample.set(name, to_text(value))
        if "/" in str(value) and isinstance(number := sample.get(name), float):
            properties[name] = number


def describe(element: str, properties: Mapping[str, object]) -> str:
    return " ".join([element, *(f"{name}={quote(value)}" for name, value in properties.items())])


def name_model(place: int) -> str:
    """The name of the element that runs a cascade's model."""
    return f"dlpackinfer{place + 1 if place else ''}"


@dataclasses.dataclass(frozen=True)
class Settings:
    """Properties by element, with a dlpackinfer for each model. None leaves an element out."""

    models: list[dict[str, object]]
    source: dict[str, object]
    tracker: dict[str, object] | None
    zones: dict[str, object] | None = None
    overlay: dict[str, object] | None = None
    varies_lateness: bool = False
    """The source's max-lateness is a `Lateness`'s to set."""

    @staticmethod
    def sort(
        properties: Mapping[str, object],
        track: bool,
        later_models: Sequence[Mapping[str, object]] = (),
    ) -> Settings:
        """A property of the tracker or of the zones turns tracking on. None is a default."""
        infer: dict[str, object] = {}
        source: dict[str, object] = {}
        tracker: dict[str, object] = {}
        zones: dict[str, object] = {}
        elements = {"dlpackzones": zones, "dlpacktrack": tracker}
        elements |= {"dlpackurisrc": source, "dlpackinfer": infer}
        owners = {each.name: to for name, to in elements.items() for each in properties_of(name)}
        for keyword, value in properties.items():
            name = keyword.replace("_", "-")
            if name not in owners:
                close = difflib.get_close_matches(name, owners, n=1)
                hint = f"did you mean {close[0].replace('-', '_')!r}?" if close else ""
                raise TypeError(f"there is no property {keyword!r}; {hint or 'see gst-dlpack -h'}")
            if value is not None:
                owners[name][name] = value
        shared = {name: infer[name] for name in FOR_ALL_MODELS if name in infer}
        later = [{**each, **shared} for each in later_models]
        for element, stated in [*elements.items(), *(("dlpackinfer", each) for each in later)]:
            check(element, stated)
        source |= {name: infer[name] for name in ("device", "zero-copy") if name in infer}
        tracks = track or tracker or zones
        return Settings([infer, *later], source, tracker if tracks else None, zones or None)

    def _by_element(self) -> dict[str, dict[str, object]]:
        """All but the source's, which each stream is given in full."""
        others = {"dlpacktrack": self.tracker, "dlpackzones": self.zones}
        others |= {"dlpackoverlay": self.overlay}
        models = {name_model(place): each for place, each in enumerate(self.models)}
        return models | {name: each for name, each in others.items() if each is not None}

    def find_differences(self, base: Settings) -> dict[str, object]:
        """What a stream that is described by `base` must be given, as `Streams.add` takes it."""
        theirs = base._by_element()
        return {
            f"{element}.{name}": value
            for element, stated in self._by_element().items()
            for name, value in stated.items()
            if theirs[element].get(name) != value
        }

    def fits(self, base: Settings) -> bool:
        """Whether those differences are enough."""
        ours, theirs = self._by_element(), base._by_element()
        if ours.keys() != theirs.keys() or any(theirs[n].keys() - ours[n].keys() for n in ours):
            return False
        changed = (key.partition(".") for key in self.find_differences(base))
        return all(name in FOR_EACH_STREAM for el, _, name in changed if "infer" in el)

    def describe_model(self, place: int) -> str:
        return describe(f"dlpackinfer name={name_model(place)}", self.models[place])

    def describe(self, behind_tracker: Sequence[int] = ()) -> str:
        """The models in their order, but for those at the places `behind_tracker`."""
        before = [place for place in range(len(self.models)) if place not in behind_tracker]
        elements = [*map(self.describe_model, before)]
        if self.tracker is not None:
            elements.append(describe("dlpacktrack name=dlpacktrack", self.tracker))
        elements += map(self.describe_model, behind_tracker)
        if self.zones is not None:
            elements.append(describe("dlpackzones name=dlpackzones", self.zones))
        return " ! ".join(elements)

    def describe_results(self) -> str:
        """A single model up to the tracker, for one that is in another pipeline."""
        tracker = {each.name: each.default for each in properties_of("dlpacktrack")}
        weak = {"weak-threshold": (tracker | (self.tracker or {}))["weak-threshold"]}
        return f"{self.describe_model(0)} ! {describe('dlpackresults', weak)}"

    def blame(self, element: str | None, text: str) -> str:
        """Begins a message with the model that it is about, where there are several."""
        models = {name_model(place): each["model"] for place, each in enumerate(self.models)}
        is_plain = len(models) == 1 or element not in models or f"'{models[element]}'" in text
        return text if is_plain else f"'{models[str(element)]}': {text}"
