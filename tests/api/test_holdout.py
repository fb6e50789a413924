import numpy as np
import pandas as pd

import cibp_jax


def test_noise_neither_scores_below_chance_nor_depends_on_a_held_out_site():
    rng, site = np.random.default_rng(0), np.arange(450) // 150
    table = pd.DataFrame({"site": site, "y": rng.random(450) < np.array([0.2, 0.5, 0.8])[site]})
    flags = {"label": "y", "confounders": "site", "holdout": "site", "method": "linear", "quiet": True}
    model = cibp_jax.train(table=table, inputs=rng.normal(size=(450, 10)), **flags)
    audit = model.metrics["methods"]["linear"]["performance"]["tests"]["test"]["audit"]
    assert 0.42 < audit["scores"]["auc"]["value"] < 0.58 and audit["confounders"]["site"]["p_value"] > 0.05
