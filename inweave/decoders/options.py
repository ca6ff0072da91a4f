"""The settings of one infilling call."""

from dataclasses import dataclass

from inweave.errors import InweaveError, check_range


@dataclass(frozen=True)
class Options:
    """What is None depends on the method. For all but `ranked`, the defaults are the papers'."""

    sentences: int = 1
    strength: float | tuple[float, float] | None = None  # λ, or the first and last of its schedule
    temperature: float | None = None
    top_p: float = 0.9
    seed: int = 0
    tries: int = 20  # for each sentence
    iterations: int | None = None  # of a gradient baseline, to stop it early
    candidates: int = 1  # middles that `ranked` returns

    def heat(self, default: float = 1.0) -> float:
        return default if self.temperature is None else self.temperature

    def __post_init__(self) -> None:
        check_range(self.sentences, 1, 50, "the number of sentences")
        check_range(self.candidates, 1, 100, "the number of candidates")
        check_range(self.heat(), 0, 1000, "the temperature")
        check_range(self.tries, 1, 1000, "the number of tries")
        if self.iterations is not None:
            check_range(self.iterations, 1, 100_000, "the number of iterations")
        if not 0 < self.top_p <= 1:
            raise InweaveError(f"top-p must be above 0 and at most 1, not {self.top_p}")
        for strength in self.strengths():
            check_range(strength, -1000, 1000, "lambda")

    def strengths(self, one: float = 7.0, several: tuple[float, float] = (2.0, 8.0)) -> list[float]:
        """λ for each sentence, rising evenly toward the right one."""
        given = self.strength if self.strength is not None else one if self.sentences == 1 else several
        if isinstance(given, int | float):
            return [given] * self.sentences
        if len(given) != 2 or self.sentences == 1:
            raise InweaveError("lambda is one number, or two for two or more sentences")
        return [given[0] + i * (given[1] - given[0]) / (self.sentences - 1) for i in range(self.sentences)]
