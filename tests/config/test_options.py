import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cibp_jax.api.request import Request
from cibp_jax.config.job import SweepOptions
from cibp_jax.config.settings import Settings
from cibp_jax.errors import UserError


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sedes": 2}, "Did you mean 'seeds'"),
        ({"method": "cfnte"}, "Did you mean 'cfnet'"),
        ({"recipe": "Paper"}, "Did you mean 'paper'"),
        ({"seeds": "2.5"}, "--seeds must be a whole number"),
        ({"steps": 0}, "--steps must be at least 1"),
        ({"lam": "nan"}, "--lam must be a finite number"),
        ({"sweep": "lamm=1,2"}, "Did you mean 'lam'"),
        ({"sweep": "units=8,16"}, "cannot vary units"),
        ({"sweep": "lam="}, "with all its values"),
        ({"sweep": ["lam=1", "lam=2"]}, "once"),
        ({"sweep": "lam=1,-2"}, "--lam must be at least 0"),
        ({"sweep": "lam=1,2", "lam": 3}, "both set and swept"),
        ({"slice": "4/4"}, "--slice must be i/n"),
        ({"coordinator": "localhost:1"}, "give all three"),
    ],
)
def test_a_mistake_is_named(keywords, message):
    with pytest.raises(UserError, match=message):
        Request.of(keywords)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=5, unique=True))
def test_a_sweep_reads_the_same_from_text_and_from_a_dict(values):
    from_text = SweepOptions(sweep="lam=" + ", ".join(map(repr, values)))
    assert from_text.grid() == SweepOptions(sweep={"lam": values}).grid() == {"lam": tuple(values)}


def test_defaults_never_replace_what_the_user_set():
    filled = Settings(lam=0, widths="8, 4").with_defaults(lam=5.0, zeta=2.0).with_defaults(zeta=3.0)
    assert (filled.tuning(), filled.widths) == ({"lam": 0.0, "zeta": 2.0}, (8, 4))
