"""The period that `after` and `before` name."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest

from passerby import UsageError
from passerby.services.retrieval import time_bounds
from passerby.services.retrieval.time_bounds import parse_time_bounds
from passerby.shared.timezones import parse_timezone

HOUR = 3600


@pytest.fixture
def set_local_timezone():
    with pytest.MonkeyPatch.context() as patch:

        def set_timezone(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield set_timezone
    time.tzset()


@pytest.mark.parametrize(
    ("zone", "value", "expected_first", "expected_seconds"),
    [
        *(
            ("Europe/Berlin", value, "2024-03-16T23:00Z", 24 * HOUR)
            for value in ("2024-03-17", " 20240317 ", "2024-W11-7", "2024W117", "2024-077", date(2024, 3, 17))
        ),
        *(
            ("Europe/Berlin", value, "2024-03-17T14:30Z", 60)
            for value in (
                "2024-03-17T15:30",
                "2024-03-17 15:30",
                "20240317T1530",
                "2024-03-17t14:30z",
                "2024-03-17T09:30-05:00",
                "2024-03-17T20:00+0530",
                "2024-03-17 16:30 +02",
            )
        ),
        ("Europe/Berlin", "2024-03-17T15", "2024-03-17T14:00Z", HOUR),
        ("Europe/Berlin", "2024-03-17T15+01:00", "2024-03-17T14:00Z", HOUR),
        ("Europe/Berlin", "2024-03-17T15:30:00", "2024-03-17T14:30Z", 1),
        ("Europe/Berlin", "20240317_153000", "2024-03-17T14:30Z", 1),
        ("Europe/Berlin", "2024-03-17T15:30:00,25", "2024-03-17T14:30:00.25Z", 0.01),
        ("Europe/Berlin", "2024-W11", "2024-03-10T23:00Z", 7 * 24 * HOUR),
        ("Europe/Berlin", "2024-02", "2024-01-31T23:00Z", 29 * 24 * HOUR),
        ("Europe/Berlin", "2024-03-31", "2024-03-30T23:00Z", 23 * HOUR),
        ("Europe/Berlin", "2024-10-27", "2024-10-26T22:00Z", 25 * HOUR),
        ("Europe/Berlin", "2024-10-27T02", "2024-10-27T00:00Z", 2 * HOUR),
        ("Europe/Berlin", "2024-10-27T01:59", "2024-10-26T23:59Z", 60),
        ("Europe/Berlin", "2024-03-31T01:59", "2024-03-31T00:59Z", 60),
        # Santiago changes its clocks at midnight.
        ("America/Santiago", "2024-09-08", "2024-09-08T04:00Z", 23 * HOUR),
        ("America/Santiago", "2024-04-06", "2024-04-06T03:00Z", 25 * HOUR),
    ],
)
def test_bounds_include_the_whole_period(set_local_timezone, zone, value, expected_first, expected_seconds):
    set_local_timezone(zone)
    first, last = parse_time_bounds(value, value)
    assert first == datetime.fromisoformat(expected_first)
    assert last - first == timedelta(seconds=expected_seconds, microseconds=-1)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_the_extreme_dates_are_valid_bounds(set_local_timezone, zone):
    set_local_timezone(zone)
    first, last = parse_time_bounds(date.min, "9999-12-31")
    assert (first.year, last.year) == (1, 9999)


def test_a_datetime_is_one_instant():
    instant = datetime(2024, 3, 17, tzinfo=UTC)
    assert parse_time_bounds(instant, instant) == (instant, instant)


@pytest.mark.parametrize(
    "value",
    ["", "1530", "2024-13", "2023-366", "2024-02-30", "2024-03-17+01:00", "2024-03-17T15:30.5", 1710689400],
)
def test_an_invalid_bound_names_its_parameter(value):
    with pytest.raises(UsageError, match="before"):
        parse_time_bounds(None, value)


def test_a_repeated_time_includes_both_occurrences_with_a_warning(set_local_timezone, monkeypatch):
    set_local_timezone("Europe/Berlin")
    warnings = []
    monkeypatch.setattr(time_bounds.log, "warning", lambda *arguments: warnings.append(arguments))
    parse_time_bounds("2024-10-27", "2024-10-27T03:00")
    assert not warnings
    first, last = parse_time_bounds(datetime.fromisoformat("2024-10-27T02:30"), "2024-10-27T02:30:00.000000")
    assert last - first == timedelta(hours=1)
    assert len(warnings) == 2


def test_a_time_that_daylight_saving_skips_is_an_error(set_local_timezone):
    set_local_timezone("Europe/Berlin")
    with pytest.raises(UsageError, match="does not exist"):
        parse_time_bounds("2024-03-31T02:30", None)


@pytest.mark.parametrize(
    ("name", "expected_hours"),
    [("Asia/Tokyo", 9), ("asia/tokyo", 9), ("Z", 0), ("+05:30", 5.5), ("-0800", -8), ("GMT+1", 1)],
)
def test_a_timezone_is_a_name_or_an_offset(name, expected_hours):
    assert datetime(2024, 3, 17, tzinfo=parse_timezone(name)).utcoffset() == timedelta(hours=expected_hours)


@pytest.mark.parametrize("name", ["", "Mars/Olympus", "Europe", "+25:00", "+01:75", "../UTC"])
def test_an_unknown_timezone_is_a_usage_error(name):
    with pytest.raises(UsageError, match="timezone="):
        parse_timezone(name)
