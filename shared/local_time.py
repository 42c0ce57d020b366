"""Conversion of wall-clock times to instants, with detection of daylight-saving transitions."""

from datetime import UTC, datetime, timezone, tzinfo

from passerby.shared.errors import UsageError


def list_interpretations(local_time: datetime, zone: tzinfo | None) -> list[datetime]:
    """Return the naive `local_time` with each UTC offset that it may have in `zone` (None: the system's).

    A time that a transition repeats or skips has two, and the offset from before the transition is first.
    """
    interpretations = []
    for fold in (0, 1):
        timestamp = local_time.replace(tzinfo=zone, fold=fold).timestamp()
        offset = local_time - datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)
        interpretation = local_time.replace(tzinfo=timezone(offset), fold=0)
        if interpretation not in interpretations:
            interpretations.append(interpretation)
    return interpretations


def describe_transition(interpretations: list[datetime], zone: tzinfo | None) -> str:
    """Return the predicate of a sentence about a time that has two `interpretations` in `zone`."""
    before_transition, after_transition = interpretations
    problem = "is ambiguous" if before_transition < after_transition else "does not exist"
    return f"{problem} in {zone or 'the system time zone'} because of a daylight-saving transition"


def localize_user_time(value: datetime, zone: tzinfo | None, parameter: str) -> datetime:
    """Return `value` as an aware time. Raises `UsageError` if it is naive and names no single instant."""
    if value.tzinfo is not None:
        return value
    try:
        interpretations = list_interpretations(value, zone)
    except (ValueError, OverflowError, OSError) as error:
        raise UsageError(f"{parameter}={value.isoformat()} is out of range") from error
    if len(interpretations) > 1:
        choices = " or ".join(interpretation.isoformat() for interpretation in interpretations)
        raise UsageError(
            f"{parameter}={value.isoformat()} {describe_transition(interpretations, zone)}: "
            f"give its UTC offset, as in {choices}"
        )
    return interpretations[0]
