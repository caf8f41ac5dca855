"""Key events and motion logs, read as arrays."""

import gzip
import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cohorts

from confide.data.arrays.motion import GRAVITY, resampled
from confide.data.arrays.settings import SPECIAL_KEYS
from confide.data.loading import load_records
from confide.errors import ConfideError

TYPING = {"kind": "keys", "column": "log", "steps": 5, "fewest": 1}
WRIST = {"kind": "motion", "column": "log", "seconds": 1, "rate": 10}
PEOPLE = "id,ill,log\na,1,s1\n"
# Shift repeats while it is held, `a` goes down before `q` is up, and `l` has lost its release.
EVENTS = [
    (1000, "ShiftLeft", "down"),
    (1030, "ShiftLeft", "down"),
    (1250, "KeyQ", "down"),
    (1300, "ShiftLeft", "up"),
    (1400, "KeyA", "down"),
    (1450, "KeyQ", "up"),
    (1500, "KeyA", "up"),
    (1600, "Backspace", "down"),
    (1650, "Backspace", "up"),
    (2100, "KeyL", "down"),
]


def lines(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


KEY_LOG = lines("log,time,key,event", [("s1", *event) for event in EVENTS])


def load(folder, feature, files, people=PEOPLE):
    for name, content in {"people.csv": people, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_records(cohorts.study(features={"f": feature}), folder)


def arrays(*arguments):
    return {name: stack[:] for name, stack in load(*arguments).records.arrays.items()}


def test_the_views_hold_times_distances_and_classes(tmp_path):
    views = arrays(tmp_path, TYPING, {"logs/keys.csv": KEY_LOG})
    (letters,), (special,) = views["f.letters"], views["f.special"]
    np.testing.assert_allclose(100 * np.exp(letters[:3, 0] / 2), [200, 100, math.nan], rtol=1e-5)
    np.testing.assert_allclose(250 * np.exp(letters[:3, 1] / 2), [250, 150, 500], rtol=1e-5)
    np.testing.assert_allclose(letters[:3, 2:] * [3, 1], [[math.nan] * 2, [0, 1], [8, 0]], rtol=1e-5)
    assert [SPECIAL_KEYS[place] for place in special[:2].argmax(1)] == ["shift", "backspace"]
    assert np.isnan(letters[3:]).all() and np.isnan(special[2:]).all()


def test_letters_that_the_log_does_not_tell_apart_may_overlap(tmp_path):
    log = "log,time,key,event,dx\ns1,0,letter,down,\ns1,80,letter,down,-2.8\ns1,100,letter,up,\ns1,280,letter,up,"
    (letters,) = arrays(tmp_path, TYPING, {"logs/keys.csv": log})["f.letters"]
    np.testing.assert_allclose(100 * np.exp(letters[:3, 0] / 2), [100, 200, math.nan], rtol=1e-5)
    assert letters[1, 2] == 1


def test_other_words_with_the_same_steps_between_their_keys_give_the_same_records(tmp_path):
    def typed(word):
        log = lines("time,key,duration", [(200 * at, key, 90) for at, key in enumerate(word)])
        return arrays(tmp_path, TYPING, {"logs/a.csv": log}, "id,ill,log\na,1,logs/a.csv")["f.letters"]

    for same in ("DFH", "lkh", "124"):
        np.testing.assert_array_equal(typed("asf"), typed(same))
    assert not np.array_equal(typed("asf"), typed("asg"), equal_nan=True)


OBJECTS = [
    {"time": t, "code": key, "key": "x", "eventType": f"Key{event.title()}"} for t, key, event in EVENTS
]
STRANGER = [{**event, "time": event["time"] + 7} for event in OBJECTS]
NESTED = json.dumps(
    {"a": {"s1": {"time": 5, "typed": dict(enumerate(OBJECTS))}, "s2": STRANGER, "done": True}}
)


@pytest.mark.parametrize(
    "files",
    [
        {"export.json.gz": gzip.compress(NESTED.encode())},
        {"logs/all.json": json.dumps([{"log": "s1", "events": OBJECTS}, {"log": "s2", "events": STRANGER}])},
        {"logs/flat.json": json.dumps([{**event, "log": "s1"} for event in OBJECTS])},
        {"logs/one.csv": KEY_LOG, "logs/again/two.csv": KEY_LOG.replace(",", ";")},
        {"logs/k.csv": lines("LOG,Timestamp,Code,Event", [("s1", *event) for event in reversed(EVENTS)])},
        {
            "logs/k.csv": lines(
                "log,time,key,event",
                [("s1", f"2024-03-01T10:00:{t / 1000:06.3f}+01:00", *e) for t, *e in EVENTS],
            )
        },
        {
            "logs/k.csv": lines(
                "log,s,key,event", [("s1", t / 1000, k, int(e == "up")) for t, k, e in EVENTS]
            ),
            "mapping.toml": '[columns]\n"f.time" = {column = "s", multiply = 1000}\n'
            '"f.event" = {recode = {0 = "down", 1 = "up"}}',
        },
    ],
)
def test_every_form_of_a_log_gives_the_same_views(tmp_path, files):
    plain = arrays(tmp_path / "plain", TYPING, {"logs/keys.csv": KEY_LOG})
    for name, view in arrays(tmp_path / "other", TYPING, files).items():
        np.testing.assert_allclose(view, plain[name], atol=1e-5)


def motion_log(times, unit=1, header="log,time,acc_x,acc_y,acc_z"):
    return lines(header, [("s1", time, time / 1000 / unit, 0, 9.8 / unit) for time in times])


@pytest.mark.parametrize(
    ("feature", "files", "people", "message"),
    [
        (TYPING, {"logs/k.csv": KEY_LOG}, PEOPLE + "b,0,s9", "row 3 has `s9`. No log"),
        (TYPING, {"logs/k.csv": KEY_LOG}, PEOPLE + "b,0,s1", "rows 2 and 3: two people"),
        (TYPING, {"logs/k.csv": KEY_LOG}, "id,ill,log\na,1,logs/k.csv\nb,0,./logs/k.csv", "two people"),
        (TYPING, {"../k.csv": KEY_LOG}, "id,ill,log\na,1,../k.csv", "leads outside"),
        (TYPING, {"logs/k.csv": "a,b\n1,2"}, "id,ill,log\na,1,logs/k.csv", "one table with `time`, `key`"),
        (TYPING, {"logs/k.csv": KEY_LOG.replace("up", "off")}, PEOPLE, "`off` is neither"),
        (TYPING, {"logs/k.csv": KEY_LOG.replace("1250", "")}, PEOPLE, "row 4 has a blank. Every event needs"),
        (TYPING, {"logs/k.csv": KEY_LOG.replace("s1,", "s1,0.")}, PEOPLE, "not in milliseconds"),
        (TYPING, {"logs/k.csv": KEY_LOG.replace("Key", "KEYCODE_")}, PEOPLE, "most keys have names"),
        (TYPING, {"k.json": NESTED[:-9]}, PEOPLE, "k.json: not valid JSON"),
        (TYPING, {"k.json": "[" * 100_000}, PEOPLE, "k.json: not valid JSON"),
        (TYPING, {"k.json": json.dumps([{"s1": OBJECTS}, {"s1": STRANGER}])}, PEOPLE, "a key in 2 places"),
        (WRIST, {"logs/m.csv": motion_log(range(0, 1000, 20), unit=GRAVITY)}, PEOPLE, "may not be in m/s²"),
        (WRIST, {"logs/m.csv": motion_log(np.arange(50) / 50)}, PEOPLE, "may not be in milliseconds"),
        (
            WRIST | {"start": "from"},
            {"logs/m.csv": motion_log(range(0, 1000, 20))},
            "id,ill,log,from\na,1,s1,1700000000000",
            "no window of `f` holds a reading",
        ),
    ],
)
def test_a_faulty_log_is_named_with_its_cause(tmp_path, feature, files, people, message):
    with pytest.raises(ConfideError, match=message):
        load(tmp_path / "site", feature, files, people)


def test_a_link_among_the_logs_cannot_lead_outside(tmp_path):
    (tmp_path / "other.csv").write_text(KEY_LOG)
    (tmp_path / "site" / "logs").mkdir(parents=True)
    (tmp_path / "site" / "logs" / "keys.csv").symlink_to(tmp_path / "other.csv")
    with pytest.raises(ConfideError, match="leads outside"):
        load(tmp_path / "site", TYPING, {})


def test_what_is_absent_is_missing_and_the_steward_is_told(tmp_path):
    feature = TYPING | {"accelerometer": "shaking", "fewest": 6}
    loaded = load(tmp_path, feature, {"logs/k.csv": KEY_LOG}, PEOPLE + "b,0,")
    assert [stack.blank_rows() for stack in loaded.records.arrays.values()] == [2, 2, 2]
    for note in ("1 row without a log", "1 session of fewer than 6", "no accelerometer view"):
        assert note in " ".join(loaded.notes)


def test_windows_are_cut_from_each_start_whatever_the_rate_and_unit(tmp_path):
    people, feature = "id,ill,log,from\na,1,s1,0\na,0,s1,2000\na,0,s1,9000", WRIST | {"start": "from"}
    turning = motion_log(range(5, 3000, 10), 10, "log,time,gyro_x,gyro_y,gyro_z")
    fast = arrays(
        tmp_path / "a", feature, {"logs/m.csv": motion_log(range(5, 3000, 10)), "logs/g.csv": turning}, people
    )
    rules = "[columns]\n" + "\n".join(f'"f.acc_{axis}".multiply = {GRAVITY}' for axis in "xyz")
    slow = {"logs/m.csv": motion_log(range(50, 3000, 300), GRAVITY), "mapping.toml": rules}
    middles = np.array([[0.05], [2.05]]) + np.arange(10) / 10
    np.testing.assert_allclose(fast["f"][:2, :, 0] * GRAVITY / 2, middles, rtol=1e-5)
    np.testing.assert_allclose(fast["f"][:2, :, 3], middles / 10, rtol=1e-5)
    np.testing.assert_allclose(
        arrays(tmp_path / "b", feature, slow, people)["f"][0, :, :3], fast["f"][0, :, :3], rtol=1e-5
    )
    assert np.isnan(fast["f"][2]).all()


def test_a_spreadsheets_dates_and_separator_give_the_same_window(tmp_path):
    rows = [
        ("s1", f"14.03.2024 10:00:00,{ms:03}", f"{ms / 1000:.3f}", 0, "9.800") for ms in range(0, 1000, 20)
    ]
    log = "\n".join(["log;time;acc_x;acc_y;acc_z", *(";".join(map(str, row)) for row in rows)])
    plain = arrays(tmp_path / "a", WRIST, {"logs/m.csv": motion_log(range(0, 1000, 20))})
    np.testing.assert_array_equal(arrays(tmp_path / "b", WRIST, {"logs/m.csv": log})["f"], plain["f"])


def test_parquet_times_are_read_as_they_are(tmp_path):
    plain = arrays(tmp_path / "a", WRIST, {"logs/m.csv": motion_log(range(0, 1000, 20))})
    (tmp_path / "b" / "logs").mkdir(parents=True)
    table = pl.read_csv(tmp_path / "a" / "logs" / "m.csv").with_columns(pl.from_epoch("time", "ms"))
    table.write_parquet(tmp_path / "b" / "logs" / "m.parquet")
    np.testing.assert_array_equal(arrays(tmp_path / "b", WRIST, {})["f"], plain["f"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(-2000, 4000), st.floats(-9, 9)), max_size=30))
def test_a_window_uses_its_own_readings_only_and_bridges_no_long_gap(readings):
    times, values = np.array(sorted(readings), float).reshape(-1, 2).T
    window, inside = resampled(times, values, 0, 100, 20), (times >= 0) & (times < 2000)
    np.testing.assert_array_equal(window, resampled(times, np.where(inside, values, 99), 0, 100, 20))
    distance = np.abs(times[inside, None] - np.arange(50, 2000, 100)).min(axis=0, initial=np.inf)
    assert np.isnan(window[distance > 250]).all() and not np.isnan(window[distance < 50]).any()
