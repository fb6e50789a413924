"""The keywords of `train`, checked. Light to import, so that a mistake is answered at once."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from cibp_jax.config.backbone import BackboneOptions
from cibp_jax.config.data import DataOptions
from cibp_jax.config.job import JobOptions, SweepOptions
from cibp_jax.config.options import Options, given, refuse_unknown
from cibp_jax.config.settings import Settings
from cibp_jax.errors import UserError
from cibp_jax.methods import check_method_name

TRAIN_OPTIONS: tuple[type[Options], ...] = (DataOptions, SweepOptions, JobOptions, Settings, BackboneOptions)


class Request(NamedTuple):
    data: DataOptions
    sweep: SweepOptions
    job: JobOptions
    settings: Settings
    backbone: BackboneOptions

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> Request:
        refuse_unknown(keywords, *TRAIN_OPTIONS)
        request = cls(*(group.pick(keywords) for group in TRAIN_OPTIONS))  # type: ignore[arg-type]
        for name in request.sweep.method:
            check_method_name(name)
        if twice := request.sweep.grid().keys() & given(request.settings):
            raise UserError(f"--{min(twice)} is both set and swept. Give it in one place.")
        return request

    def settings_with_sweep(self) -> Settings:
        """A sweep of one value is that setting."""
        grid = self.sweep.grid()
        settings = self.settings.with_defaults(**{name: each[0] for name, each in grid.items() if len(each) == 1})
        # Sweeping a setting of the network asks for the network, as giving it does.
        return settings.with_defaults(candidates="all") if grid.keys() & {"lam", "learning_rate"} else settings

    def refuse_unread(self, reads: Mapping[str, Set[str]]) -> None:
        """`reads` has the settings that each chosen method uses."""
        grid = self.sweep.grid()
        if unread := (given(self.settings).keys() | grid.keys()).difference(*reads.values()):
            name = "finetune" if self.backbone.finetune and "network" in unread else min(unread)
            what = f"--sweep varies {name}, which" if name in grid else f"--{name}"
            network = " with this --network" if name in ("channels", "kernel") else ""
            raise UserError(f"{what} is not used by {' or '.join(reads)}{network}. Leave it out, or change --method.")
