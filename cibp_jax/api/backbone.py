"""A job's backbone: choosing it, keeping it in the workdir, and putting its features in place of the pictures."""

import dataclasses
import functools
import hashlib
import itertools
import math
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np

from cibp_jax.api.own_network import signature_of
from cibp_jax.api.request import Request
from cibp_jax.config.backbone import DEFAULT_BACKBONE, SMALLEST_SIDE
from cibp_jax.config.machine import usable_cores
from cibp_jax.config.options import given
from cibp_jax.config.paths import cache_root
from cibp_jax.data.atomic import replacing
from cibp_jax.data.cache import cached_examples
from cibp_jax.data.dataset import Dataset, Fold, InputSpec
from cibp_jax.data.feature_cache import FeatureCache
from cibp_jax.data.progress import with_progress
from cibp_jax.data.readers.arrays import is_array_file, read_array
from cibp_jax.data.scaling import Scaling
from cibp_jax.engine.trained import Trained
from cibp_jax.engine.workdir import Workdir
from cibp_jax.errors import UserError
from cibp_jax.nets.backbones import hub
from cibp_jax.nets.backbones.checkpoint import digest, read_backbone
from cibp_jax.nets.backbones.extractor import VERSION, Extractor, default_precision
from cibp_jax.protocol import Problem

_PIXEL_SETTINGS = ("network", "channels", "kernel", "flip", "shift", "rotate")
_RANGE_PICTURES, _SHOWN_PICTURES = 64, 8
_FINETUNED_WIDTHS = (128, 32)


@dataclasses.dataclass(frozen=True)
class BackboneRecord:
    """The entry "backbone" of config.json."""

    name: str
    digest: str  # Of its files.
    precision: str
    finetune: int
    black: float  # The pixel values that the backbone sees as 0 and 1.
    white: float
    pictures: InputSpec  # How to read more of them.

    def folder_in(self, workdir: Workdir) -> Path:
        """Named by its content, so that it never takes the place of other files."""
        return workdir.path / f"backbone-{self.digest[:12]}"


@dataclasses.dataclass(frozen=True, eq=False)
class JobBackbone:
    """A backbone as one job uses it."""

    record: BackboneRecord
    extractor: Extractor
    folder: Path  # Where its files were read.

    @classmethod
    def saved(cls, workdir: Workdir, record: BackboneRecord) -> JobBackbone:
        """The one that `workdir` was trained with. A lost copy is replaced by an identical original."""
        if digest(folder := record.folder_in(workdir)) != record.digest:
            lost = f"The files in {folder} are missing or damaged, and"
            try:
                folder = hub.locate(record.name)
            except UserError as error:
                raise UserError(f"{lost} {record.name} cannot be read. Restore them from a copy.") from error
            if digest(folder) != record.digest:
                raise UserError(f"{lost} {record.name} has changed since training. Restore them from a copy.")
        backbone = read_backbone(folder, record.name)
        return cls(record, Extractor(backbone, record.precision, record.black, record.white, record.finetune), folder)

    @classmethod
    def chosen(cls, request: Request, dataset: Dataset, train: np.ndarray) -> JobBackbone | None:
        """The one that a new job asks for, or gets by default."""
        if (name := _name(request, dataset.spec)) is None:
            return None
        folder, finetune = hub.locate(name, request.job.quiet), request.backbone.finetune
        backbone = read_backbone(folder, name)
        if finetune > backbone.architecture.depth:
            raise UserError(f"--finetune={finetune} is too many: {name} has {backbone.architecture.depth} blocks.")
        precision = request.backbone.backbone_precision or default_precision(backbone)
        name = str(folder.absolute()) if folder == Path(name).expanduser() else name
        black, white = value_range(dataset.inputs, train)
        record = BackboneRecord(name, digest(folder), precision, finetune, black, white, dataset.spec)
        return cls(record, Extractor(backbone, precision, black, white, finetune), folder)

    @property
    def spec(self) -> InputSpec:
        """Of what methods are given. Activations for fine-tuning are large, so they are kept in half precision."""
        dtype = "float16" if self.record.finetune else "float32"
        return InputSpec("backbone", (self.extractor.width,), dtype, blocks=self.extractor.backbone.widths)

    def network(self, config: dict[str, Any]) -> Any:
        """The module that methods train, when fine-tuning."""
        if not self.record.finetune:
            return None
        from cibp_jax.nets.backbones.finetune import LastBlocks

        return LastBlocks(self.extractor.backbone, self.record.finetune, config["asked"].get("precision", "float32"))

    def keep_in(self, workdir: Workdir) -> None:
        """Copies the files, so that the workdir predicts whatever becomes of the original."""
        kept = self.record.folder_in(workdir)
        for name in hub.FILES:
            if self.folder != kept and (self.folder / name).is_file():
                with replacing(kept / name) as draft:
                    shutil.copyfile(self.folder / name, draft)

    @property
    def note(self) -> str:
        count = self.record.finetune
        end = f", and train its last {count} block(s)." if count else ". --backbone=none trains on the pixels."
        return f"Methods read {sum(self.spec.blocks):,} features of each picture from {self.record.name}{end}"

    def dataset(self, dataset: Dataset) -> Dataset:
        """`dataset` with features as its inputs."""
        inputs, notes = self.features(dataset.inputs), (*dataset.notes, self.note)
        return dataclasses.replace(dataset, inputs=inputs, spec=self.spec, pictures=dataset.inputs, notes=notes)

    def features(self, pictures: np.ndarray) -> np.ndarray:
        """(rows, *spec.shape), on disk. Only pictures that no job has seen go through the backbone."""
        rows = functools.partial(self._rows, pictures)
        return cached_examples(rows, [], "", self.spec.shape, self.spec.dtype, len(pictures), None)[0]

    def as_pixels(self, problem: Problem, scaling: Scaling, inputs: Any) -> tuple[Problem, Scaling]:
        """How the new pictures `inputs` are read and checked. Their features would not show a change of units."""
        record, spec, channels = self.record, self.record.pictures, self.record.pictures.shape[-1]
        if isinstance(inputs, np.ndarray) or (isinstance(inputs, str | Path) and is_array_file(inputs)):
            shape = inputs.shape if isinstance(inputs, np.ndarray) else read_array(inputs).shape
            size = shape[1:3] if shape[3:] in ((), (channels,)) else shape[2:]
            if len(size) == 2 and min(size) > 4:  # Not one picture without an axis of rows.
                spec = dataclasses.replace(spec, shape=(*size, channels))
        shift, scale = (np.full(channels, value, np.float32) for value in (record.black, record.white - record.black))
        return dataclasses.replace(problem, spec=spec, unit_range=True), scaling._replace(x_shift=shift, x_scale=scale)

    def evidence(self, trained: Trained, dataset: Dataset, folds: list[Fold]) -> dict[str, np.ndarray]:
        """For the report: a few held-out pictures, across the label's range, and the best run's maps of them."""
        assert dataset.pictures is not None
        fold = folds[trained.best.fold]
        held_out = next(iter(fold.tests.values()), fold.val)
        ordered = held_out[np.argsort(dataset.label.values[held_out], kind="stable")]
        rows = ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), _SHOWN_PICTURES)).astype(int)]
        given = trained.best, dataset.inputs[rows], [confounder.take(rows) for confounder in dataset.confounders]
        scale = trained.scaling(trained.best).x_scale
        gradients = trained.input_gradients(*given) / np.where(scale > 0, scale, np.inf)
        return {
            "evidence": self.extractor.evidence(dataset.pictures[rows], gradients)[:, ::2, ::2],
            "evidence/pictures": self.extractor.shown(dataset.pictures[rows])[:, ::2, ::2],
            "evidence/label": dataset.label.values[rows],
            "evidence/prediction": trained.predict(*given)["prediction"],
        }

    def _rows(self, pictures: np.ndarray) -> Iterator[np.ndarray]:
        record, extractor = self.record, self.extractor
        recipe = repr((VERSION, record.digest, record.precision, record.finetune, record.black, record.white))
        folder = cache_root() / "features" / hashlib.sha256(recipe.encode()).hexdigest()[:16]
        cache = FeatureCache(folder, self.spec.dtype)

        def of_batch(start: int) -> np.ndarray:
            batch = pictures[start : start + extractor.batch_size]
            paths = [cache.path(picture) for picture in batch]
            rows = [cache.read(path) for path in paths]
            if new := [index for index, row in enumerate(rows) if row is None]:
                for index, row in zip(new, extractor.rows(batch[new]), strict=True):
                    if not np.abs(row).max() <= np.finfo(cache.dtype).max:
                        raise UserError(f"The backbone {record.name} overflows on row {start + index + 1}'s picture.")
                    rows[index] = row
                    cache.write(paths[index], row)
            return np.array(rows, cache.dtype)[:, None]

        # Batches side by side use a CPU better than threads inside one batch's products. One more fills the gaps.
        workers = usable_cores() + 1 if jax.default_backend() == "cpu" else 2
        with ThreadPoolExecutor(workers) as pool:
            batches = pool.map(of_batch, range(0, len(pictures), extractor.batch_size), buffersize=2 * workers)
            rows = itertools.chain.from_iterable(batches)
            yield from with_progress(rows, len(pictures), "Features of the pictures")


def plan_backbone(
    request: Request,
    config: dict[str, Any],
    saved: dict[str, Any] | None,
    dataset: Dataset,
    train: np.ndarray,
    workdir: Workdir,
) -> tuple[Request, JobBackbone | None]:
    """Gives a job its backbone, if it has one, and enters it in `config`. A resumed job keeps what it began with."""
    asked = given(request.backbone)
    if saved and "backbone" not in saved and asked.get("backbone") == "none":
        del asked["backbone"]  # The workdir is older than the flag.
    backbone = None if saved else JobBackbone.chosen(request, dataset, train)
    if saved and saved.get("backbone"):
        backbone = JobBackbone.saved(workdir, msgspec.convert(saved["backbone"], BackboneRecord))
    config["asked"] |= asked
    config["backbone"] = backbone and msgspec.to_builtins(backbone.record)
    if backbone is None:
        return request, None
    config["problem"] |= {"spec": msgspec.to_builtins(backbone.spec), "unit_range": False}
    if config.get("network"):  # The user's own module, which reads the features.
        config["network"] = msgspec.to_builtins(signature_of(request.settings.network, backbone.spec.shape))
    if network := backbone.network(config):
        request = request._replace(settings=request.settings.with_defaults(network=network, widths=_FINETUNED_WIDTHS))
    return request, backbone


def value_range(pictures: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Black and white: those of a byte, or round numbers about the values in `rows`, so that folds mostly agree.

    >>> value_range(np.linspace(30, 4000, 1000).reshape(10, 10, 10, 1), np.arange(10))
    (0.0, 4096.0)
    """
    if pictures.dtype == np.uint8:
        return 0.0, 255.0
    step = -(-max(pictures.shape[1:3]) // 256)
    sample = pictures[rows[:: -(-len(rows) // _RANGE_PICTURES)], ::step, ::step].astype(np.float64)
    low, high = np.quantile(sample, [0.001, 0.999])
    if low == high:  # All but blank, as in a small mask.
        low, high = sample.min(), sample.max() + (np.ptp(sample) == 0)
    unit = 2.0 ** math.ceil(math.log2(high - low)) / 4
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit


def _name(request: Request, spec: InputSpec) -> str | None:
    options, settings = request.backbone, given(request.settings)
    if options.backbone == "none":
        return None
    are_pictures = len(spec.shape) == 3 and spec.shape[-1] in (1, 3)
    on_pixels = [f"--{name}" for name in _PIXEL_SETTINGS if name in settings]
    if settings.get("likelihood") == "bernoulli":
        on_pixels.append("--likelihood=bernoulli")
    if not (asked := given(options)):
        by_default = are_pictures and min(spec.shape[:2]) >= SMALLEST_SIDE and request.settings.recipe != "paper"
        return DEFAULT_BACKBONE if by_default and not on_pixels else None
    if not are_pictures:
        raise UserError(f"--{min(asked)} is for pictures of (height, width, 1 or 3), but the inputs are {spec.shape}.")
    if "network" in settings and not options.finetune and not _reads_pixels(settings["network"]):
        on_pixels.remove("--network")
    if on_pixels:
        raise UserError(f"{on_pixels[0]} works on pixels, so it cannot go with --{min(asked)}. Leave one of them out.")
    return options.backbone or DEFAULT_BACKBONE


def _reads_pixels(network: Any) -> bool:
    """An MLP, or the user's own module, may read a backbone's features."""
    return isinstance(network, str) and network != "mlp"
