"""Model-written examples that show a language model what a middle is, and the prompts made from examples."""

from collections.abc import Sequence

from inweave.formats.stories import Exemplar

STORIES: list[Exemplar] = [
    ("Sara wanted a new bike.", "Sara saved her money for three months.", "Now she rides to school every day."),
    (
        "Ben was cooking dinner for his family.",
        "Ben forgot to turn off the oven.",
        "They had to order a pizza instead.",
    ),
    ("I took my dog to the park.", "My dog saw a squirrel and ran away.", "I finally found him near the pond."),
    ("Amy had a big test on Friday.", "She decided to study all night.", "Amy was happy with her grade."),
    ("Joe went to the store to buy milk.", "Joe realized he had lost his wallet.", "He had to go home with nothing."),
    (
        "Lily was playing ball in the yard.",
        "Lily accidentally hit the ball too hard.",
        "Her dad had to fix the window.",
    ),
]
PROSE: list[Exemplar] = [
    (
        "Heavy rain fell across the region on Monday.",
        "Several rivers rose above their banks overnight.",
        "Officials said the roads would stay closed until the water recedes.",
    ),
    (
        "Unplug the device before cleaning it.",
        "Wipe the surface with a damp cloth.",
        "Let it dry completely before using it again.",
    ),
    (
        "The old method required two passes over the data.",
        "The new version keeps a running total instead.",
        "As a result, it takes about half the time.",
    ),
    (
        "The company reported lower sales for the quarter.",
        "Its shares fell sharply in early trading.",
        "Analysts expect a recovery next year.",
    ),
    (
        "Open the settings menu and choose a network.",
        "Enter the password when you are asked for it.",
        "The status light turns green once you are connected.",
    ),
]


def ending(right: str) -> str:
    return f"Ending: {right}"


def question(left: str, right: str) -> str:
    """The right text comes first, so that the middle follows the left one."""
    return f"{ending(right)}\nBeginning: {left}\nWhat happened in between:"


def answered(examples: Sequence[Exemplar]) -> str:
    return "".join(f"{question(left, right)} {middle}\n\n" for left, middle, right in examples)


def told(examples: Sequence[Exemplar]) -> str:
    """In reading order, for judging how a text goes on."""
    return "".join(" ".join(example) + "\n" for example in examples)
