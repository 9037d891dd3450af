"""The errors that a user can cause and fix."""


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix; the commands print no traceback."""


class CheckError(UsageError):
    """A model was built but failed a check, so it was not published."""


def require_range(name: str, value: float | None, low: float, high: float) -> None:
    """Raises `UsageError` if a setting is given and is not from `low` to `high`. NaN never is."""
    if value is not None and not low <= value <= high:
        raise UsageError(f"{name} must be from {low:g} to {high:g}. Received: {value:g}")


def require_choice(argument: str, value: object, valid: tuple[object, ...]) -> None:
    if value not in valid:
        raise UsageError(f"`{argument}` must be one of {valid}. Received: {value!r}")
