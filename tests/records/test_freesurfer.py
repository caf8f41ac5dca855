"""FreeSurfer's tables join a site's other tables as they are."""

import numpy as np
import pytest
from support import cohorts

from confide.data.loading import load_records
from confide.errors import ConfideError

FEATURES = {"Left-Hippocampus": {"range": [0, 8000]}, "lh_insula_thickness": {"range": [1, 5]}}
BY_SCAN = cohorts.study(features=FEATURES, data={"patient": "id", "freesurfer": "scan"})
VOLUMES = "Measure:volume\tCSF\tLeft-Hippocampus\nb/\t900\t4100.5\na/\t800\t3900\n"


def load(folder, people, study=BY_SCAN, volumes=VOLUMES):
    (folder / "aseg.txt").write_text(volumes)
    (folder / "lh.tsv").write_text("lh.aparc.a2009s.thickness\tlh_insula_thickness\na\t2.9\nb\t3.1\n")
    (folder / "people.csv").write_text(people)
    return load_records(study, folder)


def test_subjects_are_patients_by_default(tmp_path):
    records = load(tmp_path, "id,ill\na,1\nb,0\n", cohorts.study(features=FEATURES)).records
    assert records.patients.to_list() == ["a", "b"]
    assert np.hstack([records.features, records.targets]).tolist() == [[3900, 2.9, 1], [4100.5, 3.1, 0]]


def test_a_column_of_subjects_gives_each_visit_its_own_scan(tmp_path):
    loaded = load(tmp_path, "id,scan,ill\n1,b,1\n1,a,0\n2,none yet,0\n3,none yet,1\n4,,1\n")
    assert loaded.records.features[:2].tolist() == [[4100.5, 3.1], [3900, 2.9]]
    assert np.isnan(loaded.records.features[2:]).all()
    assert "aseg.txt: no match by `scan` for 3 rows" in loaded.notes[0]


@pytest.mark.parametrize(
    ("people", "volumes", "message"),
    [
        ("id,scan,ill\n1,a,1\n2,a,0\n", VOLUMES, "Two people have this subject"),
        ("id,scan,ill\n1,a,1\n", VOLUMES + "a\t1\t1\n", "only once"),
        ("id,scan,ill\n1,x,1\n", VOLUMES, "none of its subjects"),
        ("id,ill\n1,1\n", VOLUMES, "has the column `scan`"),
    ],
)
def test_a_doubtful_match_is_refused(tmp_path, people, volumes, message):
    with pytest.raises(ConfideError, match=message):
        load(tmp_path, people, volumes=volumes)
