"""Sentences that more than one report needs."""

from trompe.stats import Rate


def check_strength(false_alarms: Rate, single_caught: Rate) -> str:
    """A fooling rate means little unless the check catches something, and spares clean images."""
    if not single_caught.n:
        return ""
    text = (
        f"The clique check flags {false_alarms} of the clean images, and would catch "
        f"{single_caught} of plans that change only what was asked."
    )
    if not single_caught.successes:
        text += " It catches none of those here, so getting past it shows nothing."
    return text
