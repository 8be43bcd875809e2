"""What a run is: its recipe, resolved once, and all else that is settled before round 1."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from fedvox.optim.calibrated import Calibration
from fedvox.recipe.schema import Recipe
from fedvox.runs.licences import Licence
from fedvox.runs.lineage import Lineage, StoredSpend


class Purpose(BaseModel, frozen=True):
    """What a run is for. Only the same command with the same settings resumes it."""

    command: str = "train"
    description: str = "a training run"
    settings: dict[str, Any] = {}  # beyond the recipe; they are published in privacy.json
    extensible: bool = True  # whether more rounds may be added
    warning: str = ""  # stands before the run's privacy summary
    synthetic: bool = False  # whether the users' speech is


class RunSpec(BaseModel, frozen=True, populate_by_name=True):
    """No round changes it. A resume may only add rounds, move files and cure what stopped the run."""

    recipe: Recipe  # with absolute paths, the seed's shape, the population and the precision
    purpose: Purpose = Purpose()
    fingerprints: dict[str, str]  # of the data and the seed model, by what a message should call them
    key_digest: str
    parameters: int  # that are trained
    plan: StoredSpend | None  # None in a central run
    no_guarantee_reason: Annotated[str | None, Field(alias="voided")]
    lineage: Lineage
    labelled_by: list[str] = []  # the published names of the teachers
    licences: list[Licence] = []  # of the seed model and the teachers, and of the models before them
    starts_as_seed_model: bool = False  # whether round 0's model is known to be `init`, with its own head
    # These three come from the ledger of people, each time that the run starts.
    left_out: list[str] = []  # speakers who have withdrawn or were skipped. It is never published.
    total_epsilon: float | None = None  # the users' largest, if any of them is in another private run
    dev_is_public: bool = False
    # These three are measured on public audio and on dev, and never on a user's data.
    calibration: Calibration | None = None  # if the run has data.public or `server.lr: auto`
    seed_errors: list[list[int]] | None = None  # each dev row's word errors and words, before the baseline
    teacher_wer: float | None = None
