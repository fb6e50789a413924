import numpy as np

from cibp_jax.statistics.harmonisation import fit_combat

# Rows 0, 9 and 29 of neuroCombat 0.2.12's output, with batch_col="site" and continuous_cols=["age"].
NEUROCOMBAT = [
    [0.5473, 1.8123, 1.7513, 0.9785, 0.0382, -0.1495],
    [-0.0005, 1.1826, -2.4417, 0.3212, -3.2075, 0.2308],
    [-0.0018, -1.564, -1.6973, 0.1288, -1.2088, -1.3467],
]


def test_combat_gives_neurocombats_output():
    row, column = np.ogrid[:30, :6]
    site, age = np.repeat([0, 1, 2], [8, 10, 12])[:, None], np.cos(1.7 * row)
    x = np.sin(row**2 + 3 * column * row + column) * (1 + site * (column % 3) / 2)
    x += np.sin(site * (column + 1)) + age * column / 4
    fitted = fit_combat(x, 1.0 * (site == np.arange(3)), age)
    kept = fitted.mean + age @ fitted.slopes
    harmonised = (x - kept - fitted.shifts[site[:, 0]]) * fitted.scales[site[:, 0]] + kept
    np.testing.assert_allclose(harmonised[[0, 9, 29]], NEUROCOMBAT, atol=1e-4)
