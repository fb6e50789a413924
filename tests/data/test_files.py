import edfio
import nibabel
import numpy as np
import pandas as pd
import pytest
import wfdb
from PIL import ExifTags, Image

from cibp_jax.config.data import DataOptions
from cibp_jax.data.load import load_dataset, load_new_rows
from cibp_jax.data.readers import images
from cibp_jax.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 6, 8), dtype=np.uint8)


def load(folder, names, **options):
    pd.DataFrame({"file": names, "y": np.arange(len(names)) % 2}).to_csv(folder / "table.csv", index=False)
    return load_dataset(DataOptions(table=folder / "table.csv", inputs="file", label="y", **options), folder / "cache")


def save_pictures(folder, pictures):
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{index}.png")
    return [f"{index}.png" for index in range(len(pictures))]


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS.astype(np.uint16) * 250, np.stack([PIXELS, ~PIXELS, PIXELS], -1)])
def test_pictures_keep_their_values_and_type(tmp_path, pixels):
    data = load(tmp_path, save_pictures(tmp_path, pixels))
    assert data.inputs.dtype == pixels.dtype and isinstance(data.inputs, np.memmap)
    np.testing.assert_array_equal(data.inputs, pixels.reshape(3, 6, 8, -1))
    np.testing.assert_array_equal(load_new_rows(tmp_path / "table.csv", None, data.spec).inputs, data.inputs)
    np.testing.assert_array_equal(load_new_rows(None, [tmp_path / "1.png"], data.spec).inputs, data.inputs[1:2])


def test_a_rotated_jpeg_and_a_palette_picture_are_read_as_they_are_shown(tmp_path):
    upright = np.zeros((16, 32), np.uint8)
    upright[:, 16:] = 200
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.JPG", exif=exif, quality=100)
    Image.fromarray(np.stack([upright, 0 * upright, 0 * upright], -1)).quantize().save(tmp_path / "b.png")
    inputs = load(tmp_path, ["a.JPG", ".\\b.png"]).inputs
    np.testing.assert_allclose(inputs[..., 0], [upright, upright], atol=2)
    assert inputs[1, ..., 1:].max() == 0


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_a_rotated_picture_keeps_its_shape(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(PIXELS[0], turns)).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(load(tmp_path, [f"a.{suffix}"] * 2).inputs[0, ..., 0], PIXELS[0])


def test_pictures_of_other_sizes_get_the_median_size_and_large_ones_shrink(tmp_path):
    data = load(tmp_path, save_pictures(tmp_path, [*PIXELS[:2], np.full((90, 90), 77, np.uint8)]))
    np.testing.assert_array_equal(data.inputs[..., 0], [*PIXELS[:2], np.full((6, 8), 77)])
    names = save_pictures(tmp_path, np.zeros((2, 600, 900), np.uint8))
    assert load(tmp_path, names).spec.shape == (224, 336, 1)
    assert load(tmp_path, names, input_shape="600,900").spec.shape == (600, 900, 1)


def test_pictures_of_other_depths_come_out_alike(tmp_path):
    dark = PIXELS[0] // 8
    twelve_bits = np.rint(PIXELS[0] * (4095 / 255)).astype(np.uint16)
    names = save_pictures(tmp_path, [np.stack([PIXELS[0]] * 3, -1), twelve_bits, dark.astype(np.uint16) * 257])
    data = load(tmp_path, names)
    np.testing.assert_array_equal(data.inputs[..., 1], [PIXELS[0], PIXELS[0], dark])
    np.testing.assert_array_equal(load_new_rows(None, [tmp_path / "1.png"], data.spec).inputs, data.inputs[1:2])
    with pytest.raises(UserError, match="it is 8-bit, but the model was trained on 16-bit"):
        load_new_rows(None, [tmp_path / "0.png"], load(tmp_path, names[1:]).spec)


def test_missing_and_truncated_files_name_their_row_and_leave_no_cache(tmp_path):
    names = save_pictures(tmp_path, PIXELS)
    with pytest.raises(UserError, match=r"does not exist in row 2: .*absent\.png"):
        load(tmp_path, ["0.png", "absent.png"])
    with pytest.raises(UserError, match="names no file in row 2"):
        load(tmp_path, ["0.png", None])
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:70])
    with pytest.raises(UserError, match=r"2\.png \(row 3\)"):
        load(tmp_path, names)
    assert not list(tmp_path.glob("cache/*"))


def test_files_are_decoded_again_only_when_they_or_the_options_change(tmp_path, monkeypatch):
    calls, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    names = save_pictures(tmp_path, PIXELS)
    load(tmp_path, names)
    load(tmp_path, names)
    assert len(calls) == 3
    save_pictures(tmp_path, [np.zeros((6, 8), np.uint8)])
    assert load(tmp_path, names).inputs[0].max() == 0
    (cached,) = tmp_path.glob("cache/*.bin")
    cached.write_bytes(b"cut")
    np.testing.assert_array_equal(load(tmp_path, names).inputs[1:, ..., 0], PIXELS[1:])
    assert load(tmp_path, names, input_shape="2,2").inputs.shape == (3, 2, 2, 1)


def test_volumes_stored_in_other_orientations_come_out_alike(tmp_path):
    volume = np.random.default_rng(0).integers(0, 256, (5, 6, 7), dtype=np.uint8)
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([1.0, 2, 3, 1])), tmp_path / "ras.nii")
    posterior_superior_right = np.array([[0, 0, 1, 0], [-2, 0, 0, 0], [0, 3, 0, 0], [0, 0, 0, 1.0]])
    stored = volume[:, ::-1].transpose(1, 2, 0)
    nibabel.save(nibabel.Nifti1Image(stored, posterior_superior_right), tmp_path / "psr.nii.gz")
    data = load(tmp_path, ["ras.nii", "psr.nii.gz"])
    assert data.inputs.dtype == np.uint8 and data.spec.voxel_size == (1, 2, 3)
    np.testing.assert_array_equal(data.inputs[..., 0], [volume, volume])


def ramp(shape, voxel):
    x, y, z = np.meshgrid(*[(np.arange(side) - (side - 1) / 2) * voxel for side in shape], indexing="ij")
    return (x + 2 * y - 3 * z).astype(np.float32)


def test_volumes_of_other_voxel_sizes_are_sampled_at_the_same_millimetres(tmp_path):
    for voxel, side in ((1, 32), (2, 16)):
        image = nibabel.Nifti1Image(ramp([side] * 3, voxel), np.diag([voxel, voxel, voxel, 1.0]))
        nibabel.save(image, tmp_path / f"{voxel}.nii")
    data = load(tmp_path, ["1.nii", "2.nii"], input_shape="8,8,8")
    inner = ramp([6] * 3, 4)
    np.testing.assert_allclose(data.inputs[:, 1:-1, 1:-1, 1:-1, 0], [inner, inner], atol=0.01)
    np.testing.assert_array_equal(load_new_rows(None, tmp_path / "2.nii", data.spec).inputs, data.inputs[1:])


def test_freesurfer_volumes_and_other_units_match_nifti(tmp_path):
    volume, affine = ramp((5, 6, 7), 1), np.diag([-1.0, 2, 3, 1])
    nibabel.save(nibabel.Nifti1Image(volume, affine), tmp_path / "a.nii")
    nibabel.save(nibabel.MGHImage(volume, affine), tmp_path / "b.mgz")
    in_metres = nibabel.Nifti1Image(volume, np.diag([-0.001, 0.002, 0.003, 1]))
    nibabel.save(in_metres, tmp_path / "wrong.nii")
    in_metres.header.set_xyzt_units("meter")
    nibabel.save(in_metres, tmp_path / "c.nii")
    data = load(tmp_path, ["a.nii", "b.mgz", "c.nii"])
    np.testing.assert_array_equal(data.inputs[..., 0], [volume[::-1]] * 3)
    with pytest.raises(UserError, match=r"row 1 is 0\.021 mm long"):
        load_new_rows(None, [tmp_path / "wrong.nii"], data.spec)
    (tmp_path / "b.mgz").write_bytes((tmp_path / "b.mgz").read_bytes()[:150])
    with pytest.raises(UserError, match=r"b\.mgz \(row 2\)"):
        load(tmp_path, ["a.nii", "b.mgz"])


def test_a_volume_with_no_orientation_is_not_guessed_at(tmp_path):
    volume = ramp((5, 6, 7), 1)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "ras.nii")
    nibabel.save(nibabel.Nifti1Image(volume[:, ::-1].transpose(1, 2, 0), None), tmp_path / "psr.nii")
    with pytest.raises(UserError, match=r"row 2 state no orientation.*--orientation"):
        load(tmp_path, ["ras.nii", "psr.nii"])
    np.testing.assert_array_equal(load(tmp_path, ["ras.nii", "psr.nii"], orientation="psr").inputs[1, ..., 0], volume)
    assert load(tmp_path, ["psr.nii"] * 2).spec.shape == (6, 7, 5, 1)
    with pytest.raises(UserError, match="state no orientation"):
        load_new_rows(None, [tmp_path / "psr.nii"], load(tmp_path, ["ras.nii"] * 2).spec)


def test_a_new_volume_may_lose_its_background_and_nothing_else(tmp_path):
    head = np.pad(np.ones((6, 6, 6), np.float32), 1)
    for name, volume, voxel in (("a", head, 1), ("wide", np.pad(head, 4), 1), ("large", head, 2)):
        nibabel.save(nibabel.Nifti1Image(volume, np.diag([voxel] * 3 + [1.0])), tmp_path / f"{name}.nii")
    data = load(tmp_path, ["a.nii"] * 2)
    np.testing.assert_array_equal(load_new_rows(None, [tmp_path / "wide.nii"], data.spec).inputs, data.inputs[:1])
    with pytest.raises(UserError, match="beyond the model's grid of 8×8×8 mm"):
        load_new_rows(None, [tmp_path / "large.nii"], data.spec)


def test_a_volume_over_the_limit_is_refused_by_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(UserError, match="over the limit"):
        load(tmp_path, ["a.nii"] * 2)


def test_damaged_volumes_are_named(tmp_path):
    for name, value in (("good", 1), ("nan", np.nan)):
        nibabel.save(nibabel.Nifti1Image(np.full((4, 4, 4), value, np.float32), np.eye(4)), tmp_path / f"{name}.nii")
    (tmp_path / "cut.nii").write_bytes((tmp_path / "good.nii").read_bytes()[:-9])
    for name in ("nan.nii", "cut.nii"):
        with pytest.raises(UserError, match=rf"{name} \(row 2\)"):
            load(tmp_path, ["good.nii", name])


def save_record(folder, name, rate, leads, unit="mV"):
    """Eight seconds of spikes, of 1 mV in lead I and -2 mV in lead aVR."""
    spikes = np.exp(-(((np.arange(8 * rate) / rate % 1 - 0.5) / 0.02) ** 2))
    signal = np.outer(spikes, [{"i": 1, "avr": -2}[lead.lower()] for lead in leads]) * {"mV": 1, "uV": 1000}[unit]
    wfdb.wrsamp(name, rate, [unit] * len(leads), leads, signal, fmt=["16"] * len(leads), write_dir=str(folder))


def test_records_of_other_rates_units_and_lead_orders_give_the_same_beats(tmp_path):
    save_record(tmp_path, "100", 100, ["I", "aVR"])
    save_record(tmp_path, "101", 500, ["AVR", "i"], "uV")
    data = load(tmp_path, [100, 101], beats=3)
    assert data.inputs.shape == (6, 100, 2) and data.spec.channels == ("I", "aVR") and data.spec.sampling_rate == 100
    np.testing.assert_allclose(data.inputs[:, 50], [[1, -2]] * 6, atol=0.15)
    np.testing.assert_allclose(data.inputs[:3], data.inputs[3:], atol=0.03)
    assert data.groups.tolist() == data.label.values.tolist() == data.table["y"].tolist() == [0, 0, 0, 1, 1, 1]

    table = pd.DataFrame({"file": [tmp_path / "101.dat", tmp_path / "100.hea"], "age": [50, 60]})
    new = load_new_rows(table, None, data.spec, {"age": None})
    assert len(new.table) == 2 and new.source_rows.tolist() == [0, 0, 0, 1, 1, 1]
    assert new.confounders[0].values.tolist() == [50] * 3 + [60] * 3
    np.testing.assert_array_equal(new.inputs[3:], data.inputs[:3])


def test_records_with_a_lead_or_samples_missing_are_named(tmp_path):
    save_record(tmp_path, "a", 100, ["I", "aVR"])
    save_record(tmp_path, "b", 100, ["I"])
    with pytest.raises(UserError, match=r"row 2\): it has no lead 'aVR'"):
        load(tmp_path, ["a", "b"])
    assert load(tmp_path, ["a", "b"], leads="I").spec.shape == (100, 1)
    (tmp_path / "b.dat").write_bytes((tmp_path / "b.dat").read_bytes()[:900])
    with pytest.raises(UserError, match=r"b\.hea \(row 2\)"):
        load(tmp_path, ["a", "b"], leads="I")
    (tmp_path / "b.dat").unlink()
    with pytest.raises(UserError, match=r"needs b\.dat"):
        load(tmp_path, ["a", "b"], leads="I")


SPIKES = np.exp(-(((np.arange(1200) / 100 % 1 - 0.5) / 0.02) ** 2))


def save_digital(folder, name, signal, leads):
    np.where(np.isnan(signal), -32768, 200 * signal).astype("<i2").tofile(folder / f"{name}.dat")
    lines = "".join(f"{name}.dat 16 200/mV 16 0 0 0 0 {lead}\n" for lead in leads)
    (folder / f"{name}.hea").write_text(f"{name} {len(leads)} 100 {len(signal)}\n{lines}")


def test_leads_of_one_name_stay_apart_and_beats_avoid_invalid_samples(tmp_path):
    signal = np.outer(SPIKES, [1, -2])
    save_digital(tmp_path, "a", signal, ["ECG", "ECG"])
    signal[[*range(49, 52), *range(500, 780)], 0] = np.nan
    save_digital(tmp_path, "b", signal, ["ECG", "ECG"])
    for leads in ((), "ECG,ECG"):
        data = load(tmp_path, ["a", "b"], beats=12, leads=leads)
        np.testing.assert_allclose(data.inputs[:, 50], [[1, -2]] * 24, atol=0.15)
    signal[:, 1] = np.nan
    save_digital(tmp_path, "b", signal, ["ECG", "ECG"])
    with pytest.raises(UserError, match=r"only missing samples in the lead 'ECG \(2\)'"):
        load(tmp_path, ["a", "b"])


def test_a_record_of_several_segments_with_a_gap_and_changing_leads(tmp_path):
    save_digital(tmp_path, "one", np.outer(SPIKES, [1, -2]), ["I", "II"])
    save_digital(tmp_path, "two", np.outer(SPIKES, [-2, 1]), ["II", "I"])
    (tmp_path / "layout.hea").write_text("layout 2 100 0\n~ 0 200/mV 16 0 0 0 0 I\n~ 0 200/mV 16 0 0 0 0 II\n")
    (tmp_path / "varied.hea").write_text("varied/4 2 100 2700\nlayout 0\none 1200\n~ 300\ntwo 1200\n")
    (tmp_path / "fixed.hea").write_text("fixed/2 2 100 2400\none 1200\none 1200\n")
    np.testing.assert_allclose(load(tmp_path, ["varied", "fixed"]).inputs[:, 50], [[1, -2]] * 10, atol=0.15)
    (tmp_path / "two.dat").unlink()
    with pytest.raises(UserError, match=r"needs two\.dat"):
        load(tmp_path, ["varied", "fixed"])


def test_annotations_place_the_beats_if_every_record_has_them(tmp_path):
    for name in "ab":
        save_digital(tmp_path, name, (SPIKES + 4 * np.roll(SPIKES, 35))[:, None], ["I"])
    marks = {"sample": np.array([85, 152, 349]), "symbol": ["+", "N", "V"], "write_dir": str(tmp_path)}
    wfdb.wrann("a", "atr", **marks)
    assert load(tmp_path, ["a", "b"]).inputs[:, 50].min() > 3
    with pytest.raises(UserError, match=r"row 2 have no \.atr"):
        load(tmp_path, ["a", "b"], annotations="atr")
    wfdb.wrann("b", "atr", **marks)
    np.testing.assert_allclose(load(tmp_path, ["a", "b.atr"]).inputs[:, 50], 0.8, atol=0.2)
    assert load(tmp_path, ["a", "b"], annotations="none").inputs[:, 50].min() > 3


def save_edf(path, signals):
    patient = edfio.Patient(name="Roe_Jane")
    parts = [edfio.EdfSignal(data, rate, label=name, physical_dimension=unit) for name, data, rate, unit in signals]
    edfio.Edf(parts, patient=patient).write(path)


def test_an_ecg_in_edf_gives_the_beats_of_its_wfdb_twin(tmp_path):
    save_digital(tmp_path, "a", np.outer(SPIKES, [1, -2]), ["I", "II"])
    fast = np.exp(-(((np.arange(3000) / 250 % 1 - 0.5) / 0.02) ** 2))
    signals = [("ECG II", -2000 * fast, 250, "uV"), ("SpO2", np.arange(12.0), 1, "%"), ("ECG I", SPIKES, 100, "mV")]
    save_edf(tmp_path / "b.edf", signals)
    inputs = load(tmp_path, ["a", "b.edf"]).inputs
    np.testing.assert_allclose(inputs[5:], inputs[:5], atol=0.03)
    assert load(tmp_path, ["b.edf"] * 2).spec.source == "wfdb"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_edf_signals_give_windows_and_damage_is_named(tmp_path):
    save_edf(tmp_path / "a.edf", [("EEG Fpz", 300 + 50 * np.sin(np.arange(6000) / 200 * 2 * np.pi * 8), 200, "uV")])
    data = load(tmp_path, ["a.edf"] * 2, beats=3)
    assert data.inputs.shape == (6, 1000, 1) and data.source_rows.tolist() == [0, 0, 0, 1, 1, 1]
    np.testing.assert_allclose(data.inputs[1, :, 0], 0.05 * np.sin(np.arange(1000) / 100 * 2 * np.pi * 8), atol=0.001)
    np.testing.assert_array_equal(load_new_rows(None, [tmp_path / "a.edf"], data.spec).inputs, data.inputs[:3])
    for length in (100, 5000):
        (tmp_path / "b.edf").write_bytes((tmp_path / "a.edf").read_bytes()[:length])
        with pytest.raises(UserError, match=r"b\.edf \(row 2\): it is damaged"):
            load(tmp_path, ["a.edf", "b.edf"])


def test_real_records_give_the_beats_of_the_prepared_set(data_dir, tmp_path):
    records = sorted((data_dir / "ptbxl" / "raw").glob("*.hea"))
    data = load(tmp_path, records)
    ids = pd.read_csv(data_dir / "ptbxl" / "beats.csv")["ecg_id"]
    with np.load(data_dir / "ptbxl" / "beats.npz") as prepared:
        expected = prepared["beats"][ids == 1].transpose(0, 2, 1) * prepared["mv_per_unit"]
    assert data.inputs.shape == (5 * len(records), 100, 12)
    np.testing.assert_allclose(data.inputs[:5].mean(axis=0), expected.mean(axis=0), atol=0.05)


def test_real_volumes_keep_their_size_in_millilitres(data_dir, tmp_path):
    raw = data_dir / "ixi_t1" / "raw"
    data = load(tmp_path, sorted(raw.glob("*.nii.gz")))
    assert max(data.spec.shape) == 64
    brain = [(volume > np.median(volume[volume > 0]) / 2).sum() for volume in data.inputs]
    expected = pd.read_csv(raw / "subjects.csv")["brain_ml"]
    np.testing.assert_allclose(np.multiply(brain, np.prod(data.spec.voxel_size) / 1000), expected, rtol=0.1)
