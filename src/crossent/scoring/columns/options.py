"""What someone may say about their predictions. `crossent.score` documents each option."""

from dataclasses import dataclass

from crossent.errors import CrossentError, parameter


@dataclass(frozen=True)
class Options:
    """Columns by the names typed, and how to read them. What is left out is found or unused."""

    label: tuple[str, ...] = ()
    prob: tuple[str, ...] = ()
    against_prob: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    class_column: str | None = None
    positive: str | None = None
    id: str | None = None
    weight: str | None = None
    by: str | None = None
    cluster: str | None = None
    logits: bool = False
    true_probabilities: bool = False
    clip: float | None = None

    def __post_init__(self) -> None:
        if any(len({*names}) < len(names) for names in (self.label, self.prob)):
            raise CrossentError(
                "a column is named twice in "
                + parameter("label")
                + " or "
                + parameter("prob")
                + ", which take names and not values. "
                "Give outcomes that are not in the table with " + parameter("truth")
            )
        if self.clip is not None and not 0 <= self.clip < 0.5:
            raise CrossentError(
                parameter("clip") + f" must be at least 0 and below 0.5, not {self.clip}"
            )
        if self.clip and self.true_probabilities:
            raise CrossentError(
                parameter("true_probabilities", True)
                + " gives the exact KL, which "
                + parameter("clip")
                + " would change. Drop one"
            )

    @property
    def extras(self) -> dict[str, str]:
        """The columns that hold neither truth nor model, by their role."""
        roles = {"id": self.id, "weight": self.weight, "by": self.by, "cluster": self.cluster}
        return {role: column for role, column in roles.items() if column is not None}
