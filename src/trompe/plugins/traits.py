"""What a planner, perturber or defence declares of itself, so that nothing tests for its name."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Traits:
    """Each is an attribute of the function, so a user's own may set them too."""

    revision: int = 1  # of one of ours: raised whenever its output changes
    needs_gradients: bool = True  # a perturber
    usual_steps: int | None = None  # a perturber that stops early: what it takes as a rule
    caveat: str | None = None  # a perturber: what its results do not show
    needs_layouts: bool = False  # a planner or defence that reads whole training images
    needs_size: bool = False  # a planner or defence for which the image's size matters
    reads_scene_model: bool = False  # a planner or defence whose answer depends on that model
    needs_calibration: bool = False  # a defence
    penalty: Callable[..., Any] | None = None  # a defence: a differentiable loss for evading it
    differentiable: Callable[..., Any] | None = None  # a preprocess: the same, on a tensor
    further_plans: Callable[..., Any] | None = None  # a planner: those to try as the victim refuses

    @classmethod
    def of(cls, function: Any) -> "Traits":
        declared = (f.name for f in fields(cls) if hasattr(function, f.name))
        return cls(**{name: getattr(function, name) for name in declared})


def declares(**traits: Any) -> Callable[[F], F]:
    Traits(**traits)  # refuses a misspelt one

    def declare(function: F) -> F:
        vars(function).update(traits)
        return function

    return declare
