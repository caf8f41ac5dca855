"""The kinds of feature, and how a study's `[features]` table divides into plain features and those."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from confide.data.arrays.settings import Keys, Motion
from confide.data.brain.settings import Connectivity, Volume
from confide.data.codes.settings import CodeSet
from confide.data.speech.settings import Mfcc, Spectrogram, Speech
from confide.data.text.settings import Text, Tokens, Words
from confide.errors import nearest
from confide.study.arrays import ArrayFeature

# Each has a reader under the same name in `records.kinds.READERS`.
KINDS: dict[str, type[ArrayFeature]] = {
    "codes": CodeSet,
    "connectivity": Connectivity,
    "keys": Keys,
    "mfcc": Mfcc,
    "volume": Volume,
    "motion": Motion,
    "spectrogram": Spectrogram,
    "speech": Speech,
    "text": Text,
    "tokens": Tokens,
    "words": Words,
}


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
    kind = str(table["kind"])
    if kind not in KINDS:
        raise ValueError(f"unknown kind `{kind}`. {nearest(kind, KINDS)}")
    return KINDS[kind].model_validate(table)


StudyArrayFeature = Annotated[SerializeAsAny[ArrayFeature], BeforeValidator(_of_its_kind)]
