"""The whole study document."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from confide.data.actigraphy.settings import Actigraphy
from confide.data.clinical.settings import Cohort, StudyFeature, StudyOutcome, with_cohort_defaults
from confide.data.codes.settings import CodeSet
from confide.data.windows.settings import DAYS, SEQUENCE_MODELS, Windows
from confide.study.analysis import Settings, rules_of, with_analysis
from confide.study.arrays import Shapes
from confide.study.consistency import check_together
from confide.study.features import MAX_FEATURES, Feature
from confide.study.kinds import StudyArrayFeature, with_kind, without_kind
from confide.study.outcomes import Head
from confide.study.pretrained import Pretrained
from confide.study.search import CrossValidation
from confide.study.section import Name, Section
from confide.study.settings import Data, Model, Preprocessing, Privacy, Report, Training

MAX_ARRAY_FEATURES = 16
S = TypeVar("S", bound=Settings)


class Study(Section):
    format: Literal[1] = 1
    name: Name
    task: Name = "train"
    data: Data = Data()
    cohort: Cohort | None = None
    windows: Windows | None = None
    actigraphy: Actigraphy | None = None
    outcomes: dict[Name, StudyOutcome] = Field(min_length=1, max_length=50)
    # Both come from the document's one `[features]` table.
    features: Annotated[dict[Name, StudyFeature], BeforeValidator(without_kind)] = Field(
        default={}, validate_default=True, max_length=MAX_FEATURES
    )
    array_features: Annotated[dict[Name, StudyArrayFeature], BeforeValidator(with_kind)] = Field(
        default={}, validation_alias="features", max_length=MAX_ARRAY_FEATURES
    )
    privacy: Privacy
    preprocessing: Preprocessing = Preprocessing()
    model: Model = Model()
    training: Training = Training()
    report: Report = Report()
    cross_validation: CrossValidation | None = None
    # The analyses' own tables, which stand at the top of the document.
    tables: dict[str, SerializeAsAny[Settings]] = Field(default_factory=dict)

    def settings(self, kind: type[S]) -> S:
        """An analysis's own table, or its defaults if the study has none."""
        return cast(S, self.tables.get(kind.table) or kind())

    @property
    def linked_sites(self) -> tuple[str, ...]:
        """The sites whose records the study links person by person. A study of sums has none."""
        return rules_of(self.task).linked_sites(self)

    @cached_property
    def heads(self) -> tuple[Head, ...]:
        return tuple(head for name, outcome in self.outcomes.items() for head in outcome.heads(name))

    def places_of(self, outcome: str) -> list[int]:
        """The places of this outcome's heads."""
        return [at for at, head in enumerate(self.heads) if head.outcome == outcome]

    @property
    def binary_heads(self) -> list[int]:
        """The places of the heads of yes-or-no outcomes."""
        return [at for at, head in enumerate(self.heads) if self.outcomes[head.outcome].kind == "binary"]

    @property
    def array_shapes(self) -> Shapes:
        """One row's shape in each of the records' arrays, in the order in which a model takes them."""
        if self.windows and self.model.kind in SEQUENCE_MODELS:
            return {DAYS: (self.windows.days, len(self.windows.features))}
        return {
            array: shape
            for name, feature in self.array_features.items()
            for array, shape in feature.shapes(name).items()
        }

    @property
    def vectors(self) -> dict[str, int]:
        """The width of each feature that is a vector. In the records, their values follow the plain features."""
        return {name: width for name, own in self.array_features.items() if (width := own.vector_width())}

    @property
    def tabular(self) -> list[str]:
        """The features that go through the shared preprocessing."""
        return [*self.features, *self.vectors]

    @property
    def pretrained(self) -> list[Pretrained]:
        """Every pretrained model that the study needs."""
        return sorted({weights for own in self.array_features.values() if (weights := own.pretrained())})

    @property
    def read_features(self) -> dict[str, Feature]:
        """The features with a range or levels that a site's tables hold: daily ones, and not their statistics."""
        if self.actigraphy:
            return {name: own for name, own in self.features.items() if name not in self.actigraphy.derived}
        if not self.windows:
            return self.features
        derived = self.windows.statistics
        return {
            name: own for name, own in self.features.items() if name not in derived
        } | self.windows.features

    @property
    def feature_columns(self) -> dict[str, tuple[str, ...]]:
        """The columns that each feature reads, whether or not it has a kind."""
        plain = {name: feature.columns(name) for name, feature in self.read_features.items()}
        if self.actigraphy:
            plain |= dict.fromkeys(self.actigraphy.derived, (self.actigraphy.activity,))
        return plain | {name: feature.columns(name) for name, feature in self.array_features.items()}

    @cached_property
    def candidates(self) -> tuple[tuple[str, "Study"], ...]:
        """What a comparison fits: each candidate's name, and the study that would train it alone."""
        return rules_of(self.task).candidates(self)

    @property
    def variants(self) -> tuple["Study", ...]:
        """The study itself, and then its candidates' studies."""
        return (self, *(study for _, study in self.candidates))

    def variant(self, candidate: int | None) -> "Study":
        return self if candidate is None else self.candidates[candidate][1]

    @property
    def with_most_arrays(self) -> "Study":
        """The variant whose arrays a site's records must hold."""
        return max(self.variants, key=lambda study: len(study.array_shapes))

    @property
    def code_set(self) -> CodeSet:
        """The candidates of a selection."""
        return next(each for each in self.array_features.values() if isinstance(each, CodeSet))

    @property
    def code_columns(self) -> list[str]:
        """The columns that hold lists of codes."""
        names = [name for name, feature in self.features.items() if feature.has is not None]
        names += [name for name, feature in self.array_features.items() if isinstance(feature, CodeSet)]
        columns = self.feature_columns
        return list(dict.fromkeys(column for name in names for column in columns.get(name, ())))

    @property
    def reports_sites(self) -> bool:
        """Whether the lead sees each site's own test figures. Without noise, the study must ask for it."""
        return not self.privacy.exact if self.report.sites is None else self.report.sites

    def canonical(self) -> str:
        """The study as JSON, free of the file's comments and layout."""
        return self.model_dump_json(exclude_defaults=True)

    def document(self) -> dict[str, Any]:
        """A fresh copy of its tables, from which a changed study can be made."""
        return dict(json.loads(self.canonical()))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.canonical().encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @model_serializer(mode="wrap")
    def _one_table_of_features(self, serialize: SerializerFunctionWrapHandler) -> Any:
        document = serialize(self)
        tables = document.pop("tables", {})
        document |= {name: keys for name, keys in tables.items() if keys or self.tables[name].portable}
        document["features"] = document.get("features", {}) | document.pop("array_features", {})
        for name in self.windows.statistics if self.windows else ():
            document["features"].pop(name, None)
        for name in self.actigraphy.derived if self.actigraphy else ():
            document["features"].pop(name, None)
        return document

    @field_validator("features")
    @classmethod
    def _with_derived(cls, features: dict[str, Feature], study: ValidationInfo) -> dict[str, Feature]:
        """The study's own features, and then those that its windows or its minutes give."""
        windows, minutes = study.data.get("windows"), study.data.get("actigraphy")
        derived = (windows.statistics if windows else {}) | (minutes.derived if minutes else {})
        for name in derived.keys() & features.keys():
            raise ValueError(f"`{name}` is already a statistic of a daily feature. Rename or remove it")
        return features | dict(derived)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        if "tables" in document:
            raise ValueError("unknown key `tables`. Remove it")
        return with_cohort_defaults(with_analysis(document, set(cls.model_fields)))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_together(self)
        return self
