"""Finding a backbone's files: in a folder, in the hub's cache, or on the hub."""

import contextlib
from pathlib import Path

from cibp_jax.errors import UserError

CONFIG, WEIGHTS, PREPROCESSOR = FILES = ("config.json", "model.safetensors", "preprocessor_config.json")
_PATIENCE_SECONDS = 10
_LONGEST_TIMEOUT_SECONDS = 24 * 3600


def locate(name: str, quiet: bool = False) -> Path:
    """The folder with the files of `name`. The network is used only if they are not on this machine."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if folder.exists():
        raise UserError(f"--backbone={name} is a file. Give the folder that holds {CONFIG} and {WEIGHTS}.")
    import huggingface_hub as hub
    from huggingface_hub import constants, errors, utils

    # A huge timeout is how the environment says "none", and httpcore2 2.19 overflows on one of over 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)
    try:
        with contextlib.suppress(errors.LocalEntryNotFoundError):
            folder = Path(hub.snapshot_download(name, allow_patterns=list(FILES), local_files_only=True))
            if (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file():
                return folder
        hub.model_info(name, timeout=_PATIENCE_SECONDS)  # The download would wait for ever on a silent firewall.
        with utils.disable_progress_bars() if quiet else contextlib.nullcontext():
            return Path(hub.snapshot_download(name, allow_patterns=list(FILES)))
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise UserError(
            f"--backbone={name} is neither a folder nor a model that the Hugging Face Hub lets you read."
        ) from error
    except (OSError, errors.HTTPError, errors.XetDownloadError) as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(
            f"The backbone {name} is not on this machine, and fetching it failed ({cause}). Where there is a network, "
            f"run `hf download {name} --include '*.json' --include {WEIGHTS} --local-dir FOLDER`, and pass "
            "--backbone=FOLDER. Or pass --backbone=none, to train on the pixels."
        ) from error
