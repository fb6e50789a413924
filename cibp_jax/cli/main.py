"""`cibp VERB --flags`."""

import gc
import os
import sys
import warnings
from collections.abc import Iterable, Sequence

import cibp_jax
from cibp_jax.cli import flags
from cibp_jax.cli.verbs import VERBS
from cibp_jax.errors import DataWarning, Interrupted, UserError, unknown_name

_HELP = {"-h", "--help", "--helpfull", "--helpshort"}


def main() -> None:
    gc.set_threshold(50_000)  # Importing, tracing and drawing make many objects, and few that die young.
    # OpenBLAS's idle threads otherwise spin for 2^26 cycles after each product, on cores that others need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    status = run(sys.argv[1:])
    gc.freeze()  # Or Python would search them all for cycles on its way out.
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            print("\n".join(_dispatch(arguments)))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return 128 + interruption.signal
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the last checkpoint.", file=sys.stderr)
        return 130
    return 0


def _dispatch(arguments: Sequence[str]) -> Iterable[str]:
    if not arguments or arguments[0] in _HELP:
        verbs = [f"  {name:<10} {verb.help}" for name, verb in VERBS.items()]
        return [
            str(cibp_jax.__doc__),
            "",
            "Usage: cibp VERB --flags",
            "",
            *verbs,
            "",
            "cibp VERB --help lists its flags.",
        ]
    name, *rest = arguments
    if name == "--version":
        return [cibp_jax.__version__]
    if name not in VERBS:
        raise unknown_name("command", name, VERBS)
    verb = VERBS[name]
    usage = " ".join(filter(None, ["cibp", name, verb.argument, "--flags"]))
    if _HELP & set(rest):
        return [
            verb.help,
            "",
            f"Usage: {usage}",
            "",
            flags.help_text(verb.options),
            "  --flagfile\n      Read flags from a file.",
        ]
    keywords, positional = flags.parse(verb.options, rest)
    if len(positional) != bool(verb.argument):
        problem = f"Unexpected argument {positional[-1]!r}" if positional else f"{verb.argument} is missing"
        raise UserError(f"{problem}. Usage: {usage}")
    for group in verb.options:
        group.pick(keywords)  # A bad value is refused before anything slow is imported.
    if missing := [flag for flag in verb.required if not keywords.get(flag)]:
        raise UserError(f"cibp {name} needs --{missing[0]}.")
    return verb.run(*positional, **keywords)
