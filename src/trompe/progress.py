"""How long work tells of itself. This one is silent; the commands draw theirs on stderr."""


class Progress:
    def start(self, what: str, total: float, done: float = 0) -> None:
        """A new stage begins."""

    def advance(self, amount: float = 1) -> None:
        """More of the stage is done."""

    def say(self, line: str) -> None:
        """Something that the user should read."""

    def on_step(self, step: int, steps: int) -> None:
        """For a perturber, where its steps are the stage."""
        if step == 1:
            self.start("steps", steps)
        self.advance()
