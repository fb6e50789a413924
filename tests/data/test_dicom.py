import dataclasses
import traceback

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom import uid

import cibp_jax
from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset, load_new_rows
from cibp_jax.data.readers import dicom
from cibp_jax.data.readers.dicom_tags import with_tags
from cibp_jax.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 2048, (32, 40), dtype=np.uint16) * 2
VOLUME = np.random.default_rng(0).integers(0, 2000, (5, 6, 7), dtype=np.uint16)  # In RAS.
SECRETS = {"PatientName": "Roe^Jane", "PatientID": "MRN4711", "PatientBirthDate": "19570308"}


def save(path, pixels, photometric="MONOCHROME2", bits=12, syntax=None, **tags):
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "DX", **SECRETS})
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits)
    dataset.update({"SeriesInstanceUID": "1.2.3", **tags})
    if syntax and syntax.is_compressed:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def load(paths):
    return load_dataset(DataOptions(table=pd.DataFrame({"f": paths, "y": range(len(paths))}), inputs="f", label="y"))


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def save_series(folder):
    """Coronal slices 2 mm apart, seen from the front, under names in no order."""
    for index, name in enumerate("302514"):
        place = {"ImagePositionPatient": [0, -2 * index, 0], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
        rescale = {"RescaleSlope": 1, "RescaleIntercept": -1000 - index, "Modality": "CT", "SliceThickness": 5}
        save(folder / f"Roe{name}", VOLUME[::-1, index, ::-1].T + index, PixelSpacing=[3, 1], **place, **rescale)
    (folder / "notes.txt").write_text("Exported on Monday")
    return folder


def test_ways_of_storing_a_picture_give_the_same_values(tmp_path):
    syntaxes = (uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.DeflatedExplicitVRLittleEndian)
    paths = [
        save(tmp_path / "IM0001", PIXELS),
        save(tmp_path / "alone" / "1.2.840.5", PIXELS).parent,
        save(tmp_path / "inverted.dcm", 4095 - PIXELS, "MONOCHROME1"),
        save(tmp_path / "rescaled.dcm", PIXELS // 2 + 50, RescaleSlope=2, RescaleIntercept=-100),
        save(tmp_path / "deeper.dcm", np.rint(PIXELS * (65535 / 4095)).astype(np.uint16), bits=16),
        *(save(tmp_path / f"{index}.dcm", PIXELS, syntax=syntax) for index, syntax in enumerate(syntaxes)),
    ]
    data = load(paths)
    np.testing.assert_allclose(data.inputs[..., 0], [PIXELS] * len(paths), atol=0.05)
    np.testing.assert_array_equal(load_new_rows(None, paths[4:5], data.spec).inputs, data.inputs[4:5])


def test_bytes_and_colours_stay_as_they_are_beside_deeper_pictures(tmp_path):
    colours = np.stack([PIXELS >> 4, PIXELS >> 5, PIXELS >> 6], -1).astype(np.uint8)
    inputs = load([save(tmp_path / "a.dcm", colours, "RGB", 8), save(tmp_path / "b.dcm", PIXELS)]).inputs
    np.testing.assert_array_equal(inputs[0], colours)
    np.testing.assert_array_equal(inputs[1, ..., 2], np.rint(PIXELS * (255 / 4095)))


def test_a_series_and_a_file_of_frames_equal_their_nifti_twin(tmp_path):
    expected = VOLUME.astype(np.float32) - 1000
    nibabel.save(nibabel.Nifti1Image(expected, np.diag([1.0, 2, 3, 1])), tmp_path / "twin.nii")
    shared = item(
        PixelMeasuresSequence=item(PixelSpacing=[2, 1]),
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1000),
    )
    each = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, -3 * index]))[0] for index in range(7)]
    groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": each}
    frames = save(tmp_path / "frames.dcm", VOLUME[::-1, ::-1, ::-1].T, **groups)
    data = load([save_series(tmp_path / "series"), frames, tmp_path / "twin.nii"])
    assert data.spec.voxel_size == (1, 2, 3)
    np.testing.assert_array_equal(data.inputs[..., 0], [expected] * 3)


FAULTS = {
    "Is one missing": lambda folder: (folder / "Roe2").unlink(),
    "lie in one place": lambda folder: (folder / "Roe9").write_bytes((folder / "Roe2").read_bytes()),
    "holds 2 series": lambda folder: save(folder / "Roe9", PIXELS, SeriesInstanceUID="1.2.4"),
    "number 3: it is damaged": lambda folder: (folder / "Roe2").write_bytes((folder / "Roe2").read_bytes()[:-9]),
    "number 4: it holds no": lambda folder: (folder / "Roe3").write_bytes((folder / "Roe3").read_bytes()[:-82]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_series_is_refused_without_naming_the_patient(tmp_path, message):
    FAULTS[message](save_series(tmp_path / "series"))
    with pytest.raises(UserError, match=message) as caught:
        load([tmp_path / "series"] * 2)
    assert "Roe" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("syntax", [None, uid.JPEG2000Lossless])
def test_a_file_cut_anywhere_is_refused_without_naming_the_patient(tmp_path, syntax):
    whole = save(tmp_path / "a.dcm", PIXELS, syntax=syntax).read_bytes()
    for length in [*range(0, 700, 47), len(whole) - 200]:
        (tmp_path / "b.dcm").write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"b\.dcm \(row 2\)") as caught:
            load([tmp_path / "a.dcm", tmp_path / "b.dcm"])
        assert not any(secret in str(caught.value) for secret in ("Roe", *SECRETS.values()))


def test_a_name_that_strays_into_another_tag_is_not_quoted(tmp_path, recwarn, caplog):
    path = save(tmp_path / "a.dcm", PIXELS, NumberOfFrames="12345678")
    path.write_bytes(path.read_bytes().replace(b"IS\x08\x0012345678", b"IS\x08\x00Roe^Jane"))
    with pytest.raises(UserError, match="damaged") as caught:
        load([path] * 2)
    assert "Roe" not in f"{caught.value} {caplog.text} {[str(warning.message) for warning in recwarn]}"


def test_the_size_limit_holds_after_inflating(tmp_path, monkeypatch):
    path = save(tmp_path / "a.dcm", np.zeros((200, 200), np.uint16), syntax=uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr(dicom, "MAX_FILE_BYTES", 10 * path.stat().st_size)
    with pytest.raises(UserError, match="over the limit"):
        load([path] * 2)


def test_only_the_tags_that_are_named_become_columns(tmp_path):
    save(tmp_path / "1", PIXELS, ViewPosition="AP", PatientAge="045Y", KVP="120.5", StudyDate="20210314")
    save(tmp_path / "2", PIXELS, ViewPosition="PA", PatientAge="006M")
    table = pd.DataFrame({"sex": ["F", "M"], "scan": [1, 2]})
    names = ["sex:dicom.ViewPosition", "DICOM.patientage", "dicom.KVP", "dicom.StudyDate", None]
    expected = table.assign(**{"dicom.ViewPosition": ["AP", "PA"], "DICOM.patientage": [45, 0.5]})
    expected = expected.assign(**{"dicom.KVP": [120.5, None], "dicom.StudyDate": ["2021-03-14", None]})
    for column in ("scan", None):
        pd.testing.assert_frame_equal(with_tags(table, names, column, tmp_path), expected, check_dtype=False)
    with pytest.raises(UserError, match="Did you mean 'ViewPosition'"):
        with_tags(table, ["dicom.ViewPositon"], "scan", tmp_path)
    with pytest.raises(UserError, match="0 columns of their paths"):
        with_tags(table[["sex"]], names, None, tmp_path)


def test_a_job_on_tags_keeps_no_name_in_its_workdir(tmp_path, capsys):
    for row in range(24):
        save(tmp_path / f"{row}.dcm", PIXELS[row : row + 4, :4], ViewPosition=["AP", "PA"][row // 2 % 2])
    table = pd.DataFrame({"scan": [tmp_path / f"{row}.dcm" for row in range(24)], "y": np.arange(24) % 2})
    roles = {"label": "y", "confounders": "dicom.ViewPosition"}
    model = cibp_jax.train(table=table, inputs="scan", method="plain", steps=1, workdir=tmp_path / "w", **roles)
    assert len(model.predict(table)) == 24
    new = load_new_rows(
        table, None, dataclasses.replace(load(table["scan"]).spec, column="scan"), {"dicom.ViewPosition": ("PA", "AP")}
    )
    assert new.confounders[0].values[:4].tolist() == [1, 1, 0, 0]
    written = b"".join(file.read_bytes() for file in (tmp_path / "w").rglob("*") if file.is_file())
    written += "".join(capsys.readouterr()).encode()
    assert b"dicom.ViewPosition" in written
    assert not any(secret.encode() in written for secret in ("Roe^", *SECRETS.values()))


@pytest.mark.parametrize("quiet", [False, True])
def test_a_quiet_job_shows_no_progress_over_its_files(tmp_path, capsys, quiet):
    scans = [save(tmp_path / f"{row}.dcm", PIXELS[row : row + 4, :4]) for row in range(24)]
    table = pd.DataFrame({"scan": scans, "y": np.arange(24) % 2})
    cibp_jax.train(table=table, inputs="scan", label="y", method="linear", report=False, quiet=quiet)
    assert ("Decoding files" in capsys.readouterr().err) != quiet


def test_an_audit_finds_its_tags_without_inputs(tmp_path):
    save(tmp_path / "ap.dcm", PIXELS, ViewPosition="AP")
    save(tmp_path / "pa.dcm", PIXELS, ViewPosition="PA")
    view, noise = np.arange(40) // 2 % 2, np.random.default_rng(0).normal(size=40)
    table = pd.DataFrame({"file": np.where(view, "ap.dcm", "pa.dcm"), "y": np.arange(40) % 2, "p": 9 * view + noise})
    table.to_csv(tmp_path / "t.csv", index=False)
    result = cibp_jax.audit(
        tmp_path / "t.csv", label="y", prediction="p", confounders="dicom.ViewPosition", group="none"
    )
    assert result.p_values["dicom.ViewPosition"] < 0.01
