"""A site's data, read and checked against a study. A study's own reader is imported only when it is needed."""

from pathlib import Path

from confide.data.from_tables import load_rows
from confide.data.loaded import Loaded
from confide.data.sources import Source, is_url, path_of
from confide.data.tables.mapping import Mapping, find_mapping
from confide.study import Study


def load_records(
    study: Study,
    source: Source,
    *,
    outcomes: bool = True,
    site_column: str | None = None,
    mapping: Path | None = None,
    usual: Path | None = None,
) -> Loaded:
    """The source's rows in order, or one error with all its problems. Without `outcomes`, targets are NaN.

    `usual` is the site's standing mapping. It applies unless another is given or lies beside the source, and
    its rule for the patient column applies unless that other one has its own.
    """
    if study.cohort or is_url(source):
        from confide.data.clinical.cohort import is_clinical, load_cohort

        if is_clinical(source):
            site = Mapping.load(mapping, usual, study, site_column)
            return load_cohort(study, source, site, outcomes=outcomes, site_column=site_column)
    path = path_of(source)
    site = Mapping.load(mapping or (find_mapping(path) if path else None), usual, study, site_column)
    if study.windows:
        from confide.data.windows.loading import load_windows

        return load_windows(study, source, site, outcomes=outcomes, site_column=site_column)
    if study.actigraphy:
        from confide.data.actigraphy.loading import load_days

        return load_days(study, source, site, outcomes=outcomes, site_column=site_column)
    return load_rows(study, source, site, outcomes=outcomes, site_column=site_column)
