"""A site's data, read and checked against a study. A study's own reader is imported only when it is needed."""

from dataclasses import replace
from pathlib import Path

from confide.records.from_tables import load_rows
from confide.records.loaded import Loaded
from confide.records.sources import Source, is_url, path_of, source_name
from confide.records.tables.mapping import Mapping, find_mapping
from confide.study import Study


def load_records(
    study: Study,
    source: Source,
    *,
    outcomes: bool = True,
    site_column: str | None = None,
    mapping: Path | None = None,
) -> Loaded:
    """The source's rows in order, or one error with all its problems. Without `outcomes`, targets are NaN."""
    if study.cohort or is_url(source):
        from confide.records.clinical.cohort import cohort_table, is_clinical

        if is_clinical(source):
            table, notes = cohort_table(study, source, outcomes=outcomes)
            loaded = load_records(study, table, outcomes=outcomes, site_column=site_column, mapping=mapping)
            return replace(loaded, origin=source_name(source), notes=(*notes, *loaded.notes))
    path = path_of(source)
    mapping = mapping or (find_mapping(path) if path else None)
    site = Mapping.load(Path(mapping), study, site_column) if mapping else Mapping()
    if study.windows:
        from confide.records.windows.loading import load_windows

        return load_windows(study, source, site, outcomes=outcomes, site_column=site_column)
    if study.actigraphy:
        from confide.records.actigraphy.loading import load_days

        return load_days(study, source, site, outcomes=outcomes, site_column=site_column)
    return load_rows(study, source, site, outcomes=outcomes, site_column=site_column)
