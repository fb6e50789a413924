"""What a researcher would write in scikit-learn for the table that benchmarks/cold_start.py makes."""

import sys

import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

table = pd.read_csv(sys.argv[1])
x, y = table.filter(regex="^x").to_numpy(), table["ill"].to_numpy()
confounders = pd.get_dummies(table[["age", "site"]], drop_first=True).to_numpy(float)
predicted = y.copy()
for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
    residuals = x - LinearRegression().fit(confounders[train], x[train]).predict(confounders)
    model = make_pipeline(StandardScaler(), LogisticRegressionCV()).fit(residuals[train], y[train])
    predicted[test] = model.predict(residuals[test])
print(balanced_accuracy_score(y, predicted))
