"""The kinds of feature, and how a study's `[features]` table divides into plain features and those."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from confide.errors import nearest
from confide.registry import Registry
from confide.study.arrays import ArrayFeature

KINDS: Registry[type[ArrayFeature]] = Registry(
    "kind",
    "confide.kinds",
    {
        "codes": "confide.data.codes.settings:CodeSet",
        "connectivity": "confide.data.brain.settings:Connectivity",
        "keys": "confide.data.arrays.settings:Keys",
        "mfcc": "confide.data.speech.settings:Mfcc",
        "volume": "confide.data.brain.settings:Volume",
        "motion": "confide.data.arrays.settings:Motion",
        "spectrogram": "confide.data.speech.settings:Spectrogram",
        "speech": "confide.data.speech.settings:Speech",
        "text": "confide.data.text.settings:Text",
        "tokens": "confide.data.text.settings:Tokens",
        "words": "confide.data.text.settings:Words",
    },
)


def _has_kind(table: Any) -> bool:
    return isinstance(table, dict) and "kind" in table


def without_kind(features: Any) -> Any:
    if not isinstance(features, dict):
        return features
    return {name: table for name, table in features.items() if not _has_kind(table)}


def with_kind(features: Any) -> Any:
    tables = features if isinstance(features, dict) else {}
    return {name: table for name, table in tables.items() if _has_kind(table)}


def _of_its_kind(table: dict[str, Any]) -> ArrayFeature:
    if not (kind := KINDS.find(name := str(table["kind"]))):
        raise ValueError(f"unknown kind `{name}`. {nearest(name, KINDS.names())}")
    return kind.model_validate(table)


StudyArrayFeature = Annotated[SerializeAsAny[ArrayFeature], BeforeValidator(_of_its_kind)]
