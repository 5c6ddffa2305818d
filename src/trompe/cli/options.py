"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from trompe.errors import TrompeError

_DETECTOR = "Such as hf:facebook/detr-resnet-50 or yolox:model.onnx,threshold=0.4."

Detector = Annotated[str, Option(metavar="D", help=_DETECTOR)]
MaybeDetector = Annotated[str | None, Option(metavar="D", help=f"For images. {_DETECTOR}")]
Surrogates = Annotated[
    list[str],
    Option("--surrogate", metavar="D", help=f"Gives the gradients; may be repeated. {_DETECTOR}"),
]
Second = Annotated[
    str | None, Option(metavar="D", help="An unrelated detector for the guard to consult.")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N. By default CUDA, if there is one.")
]
Workers = Annotated[
    int, Option(min=0, help="Processes, on a CPU. With 0, one a core, if memory allows.")
]
Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Seed = Annotated[int, Option(help="Decides every random choice.")]
Context = Annotated[str, Option(metavar="C", help="coco, voc, or a file of trompe context build.")]
Eta = Annotated[
    float, Option(help="A pair of labels must have been seen together more often than this.")
]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write to.")]
OutFile = Annotated[Path, Option(metavar="FILE", help="The file to write.")]
Steps = Annotated[int | None, Option(min=0, help="The most gradient steps.")]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="A file of trompe calibrate.")]
Annotations = Annotated[
    Path | None, Option(metavar="FILE", help="For a COCO results file: the dataset's own JSON.")
]
Threshold = Annotated[
    float | None, Option(min=0, max=1, help="For saved detections; 0.5 in a COCO results file.")
]

Target = Annotated[
    str | None,
    Option(metavar="LABEL", help="A label, several (cat,dog), or near, mid, far or random."),
]
Object = Annotated[
    str | None,
    Option(
        "--object",
        metavar="O",
        help='largest, confident, random, an index, a label, "rightmost boat" or x1,y1,x2,y2.',
    ),
]
Count = Annotated[int | None, Option(help="Exactly this many of the target should appear.")]
Hide = Annotated[
    str | None, Option(metavar="LABEL|all", help="Hide these objects, or with --object that one.")
]
Untargeted = Annotated[
    bool, Option("--untargeted", help="Lose, mislabel and invent as much as possible.")
]
Planner = Annotated[
    str | None,
    Option(
        metavar="P",
        help="joint (default), zqa, zqa-pspm, glow, few-query, single, agnostic, same, python:...",
    ),
]
Literal = Annotated[bool, Option("--literal", help="The planner exactly as its paper prints it.")]
Criterion = Annotated[str | None, Option(help="For zqa-pspm: each, mean or min.")]
Pspm = Annotated[Path | None, Option(metavar="FILE", help="A file of trompe pspm build.")]


def named(given: dict[str, Any], names: str) -> dict[str, Any]:
    """Those of a command's `locals()` that go to a function under the same names."""
    return {name: given[name] for name in names.split()}


def share(text: str) -> float:
    """0.05 or 5%."""
    try:
        number = float(str(text).strip().removesuffix("%").replace(",", "."))
    except ValueError:
        raise TrompeError(f'"{text}" is not a share, such as 0.05 or 5%') from None
    return number / 100 if "%" in str(text) else number


def with_bare_hide(arguments: list[str]) -> list[str]:
    """`--hide` may stand without a label where `--object` names what to hide."""
    if not any(word.startswith("--object") for word in arguments):
        return arguments
    following = [*arguments[1:], "--"]
    bare = (
        word == "--hide" and after.startswith("--")
        for word, after in zip(arguments, following, strict=True)
    )
    return [
        "--hide=all" if is_bare else word for word, is_bare in zip(arguments, bare, strict=True)
    ]
