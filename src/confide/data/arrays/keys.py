"""Typing sessions as views. Of a key, only its class and its distance from the letter before are kept."""

from math import nan

import numpy as np
from numpy.typing import NDArray

from confide.data.arrays import keyboard
from confide.data.arrays.events import Events, LogColumns
from confide.data.arrays.logs import Logs
from confide.data.arrays.motion import Sensors
from confide.data.arrays.reading import FeatureSource
from confide.data.arrays.settings import ACCELEROMETER, SPECIAL_KEYS, Keys
from confide.data.tables.cells import Floats
from confide.data.tables.problems import shown
from confide.errors import ConfideError
from confide.wording import counted

_DOWN = ("", "down", "keydown", "key down", "key_down", "press", "pressed")
_UP = ("up", "keyup", "key up", "key_up", "release", "released")
# Browsers send this after `keydown`, for the same press.
_ECHO = "keypress"
# Typical durations and gaps in ms, and distances in keys. They only bring the numbers near 0.
_DURATION, _GAP, _ACROSS = 100, 250, 3
_LOG_LIMIT = 3
_USUAL_GAPS = (10, 30_000)
_ACCELEROMETER_INTERVAL = 60


def read_keys(feature: Keys, reading: FeatureSource) -> dict[str, NDArray[np.float32]]:
    views = {name: reading.blank(shape) for name, shape in feature.shapes(reading.name).items()}
    letters, special, *moving = views.values()
    layout, gaps, short = LogColumns(reading, ("key",), ("event", "duration", "dx", "dy")), [], 0
    for rows, events in Logs(reading, reading.column(feature.column or (reading.name,)), layout):
        with reading.checker.problems.collecting():
            presses = _presses(events, layout)
            if len(presses["time"]) < feature.fewest:
                short += len(rows)
                continue
            gaps += [np.median(np.diff(presses["time"]))] if len(presses["time"]) > 1 else []
            for view, steps in zip((letters, special), _views(presses), strict=True):
                view[rows, : len(steps)] = steps[: feature.steps]
    unknown = np.nansum(special[:, :, SPECIAL_KEYS.index("other")])
    if unknown > np.nansum(special[:, :, :-1]) + (~np.isnan(letters).all(axis=2)).sum():
        raise ConfideError(
            f"{reading.folder}: in the logs of `{reading.name}`, most keys have names that are not known. Use "
            f"characters, or a browser's names such as `KeyA`, or give {layout.rule_for('key')} a `recode` in "
            "the mapping file."
        )
    if short:
        reading.note(f"{counted(short, 'session')} of fewer than {feature.fewest} presses, taken as missing")
    if gaps and not _USUAL_GAPS[0] <= (gap := np.median(gaps)) <= _USUAL_GAPS[1]:
        raise ConfideError(
            f"{reading.folder}: in the logs of `{reading.name}`, presses are about {gap:.3g} ms apart, so `time` "
            f"is not in milliseconds. In the mapping file, give {layout.rule_for('time')} a `multiply`, such as "
            "1000 for seconds, and likewise any `duration`."
        )
    if moving and not reading.checker.columns(feature.accelerometer, None):
        reading.note(f"no column {shown(feature.accelerometer[0])}, so there is no accelerometer view")
    elif moving:
        sensors = Sensors(LogColumns(reading, ACCELEROMETER), ACCELEROMETER, _ACCELEROMETER_INTERVAL)
        for rows, events in Logs(
            reading, reading.column(feature.accelerometer), sensors.layout, optional=True
        ):
            sensors.fill(moving[0], rows, events)
        sensors.check_units()
    return views


def _presses(events: Events, layout: LogColumns) -> Events:
    """Each press, with the time until its release. A key that repeats while it is held is one press."""
    times, durations = events["time"], events["duration"].copy()
    kept = np.zeros(len(times), bool)
    held: dict[str, list[int]] = {}
    seen: set[tuple[float, str, str]] = set()
    latest = None
    for at, (time, key, event) in enumerate(zip(times, events["key"], events["event"], strict=True)):
        # Overlapping exports hold some events twice.
        if event == _ECHO or (time, key, event) in seen:
            continue
        seen.add((time, key, event))
        if event in _DOWN:
            # If another key was pressed between two presses of this one, the earlier lost its release.
            if key not in held or (key != latest and key not in keyboard.ANY_LETTER):
                held[key] = []
            held[key].append(at)
            kept[at], latest = True, key
        elif event in _UP and key in keyboard.ANY_LETTER:
            # These may be different keys that overlap, so the first one down is taken as the first one up.
            if held.get(key):
                first = held[key].pop(0)
                durations[first] = time - times[first]
        elif event in _UP:
            if run := held.pop(key, []):
                durations[run[0]], kept[run[1:]] = time - times[run[0]], False
        else:
            raise ConfideError(
                f"{events.origin}: the event {shown(event)} is neither `down` nor `up`. "
                f"Mend it, or give {layout.rule_for('event')} a `recode` in the mapping file."
            )
    return Events(events.origin, events.columns | {"duration": durations}).take(kept)


def _views(events: Events) -> tuple[Floats, Floats]:
    classes = np.array([keyboard.special_class(key) for key in events["key"]], np.intp)
    letter = classes == keyboard.LETTER
    places = np.array([keyboard.place(key) for key in events["key"][letter]]).reshape(-1, 2)
    given = np.column_stack([events["dx"], events["dy"]])[letter]
    # Signs and fractions of a key would let the text be read back from the distances.
    across, down = np.floor(
        np.abs(np.where(np.isnan(given), np.diff(places, axis=0, prepend=nan), given)) + 0.5
    ).T
    gaps = np.diff(events["time"], prepend=nan)[letter]
    times = np.log(np.column_stack([events["duration"][letter] / _DURATION, gaps / _GAP]).clip(min=1e-3))
    letters = np.column_stack(
        [2 * times.clip(-_LOG_LIMIT, _LOG_LIMIT), across.clip(0, 20) / _ACROSS, down.clip(0, 5)]
    )
    return letters, np.eye(len(SPECIAL_KEYS))[classes[~letter]]
