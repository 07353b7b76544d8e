# %% [markdown]
# # A PK/PD model: warfarin
#
# Warfarin slows the production of clotting factors, so prothrombin complex activity (PCA) falls for days
# after the concentration has peaked. One model fits both endpoints. The data are from O'Reilly and others
# (1963, 1968).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import nlmeis as nl

data = nl.datasets.load("warfarin")
print(data.head())

# %% [markdown]
# The kinetics are in closed form, and drive a turnover model. DVID says which endpoint a row belongs to.

# %%
weight = nl.column("WT")
cp = nl.compartments(
    cl=nl.lognormal("cl", 0.13) * nl.parts.allometry(weight),
    v=nl.lognormal("v", 8.0) * nl.parts.allometry(weight, 1),
    ka=nl.lognormal("ka", 0.6, sd=0.6),
)
inhibition = nl.parts.emax(cp, 1, nl.lognormal("ic50", 1.0))
baseline, kout = nl.lognormal("baseline", 100, sd=0.1), nl.param("kout", 0.05, lower=0)
pca = nl.parts.turnover(baseline, kout, inhibition, "inhibit production")
model = nl.Model(
    {
        "cp": nl.parts.combined(cp, 0.3, 0.2, prefix="pk_"),
        "pca": nl.parts.additive(pca.output, 4, prefix="pd_"),
    },
    odes=pca.odes,
    initial=pca.initial,
)
print(model)

fit = model.fit(data)
print(fit.summary())

# %% [markdown]
# The study gave one large dose. What would 5 mg a day do? Simulate 500 people of 70 kg for two weeks.

# %%
days = np.arange(1, 15)
dose = pd.DataFrame({"TIME": [0], "AMT": 5, "II": 24, "ADDL": 13})
samples = pd.DataFrame({"TIME": 24 * days - 1}).merge(pd.DataFrame({"DVID": ["cp", "pca"]}), how="cross")
trial = fit.simulate(pd.concat([dose, samples]).assign(ID=1, WT=70), replicates=500)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for axis, (endpoint, label) in zip(axes, {"cp": "warfarin (mg/L)", "pca": "PCA (%)"}.items(), strict=True):
    band = trial[trial["DVID"] == endpoint].groupby("TIME")["DV"].quantile([0.05, 0.5, 0.95]).unstack()
    axis.fill_between(days, band[0.05], band[0.95], alpha=0.3, label="90% of measurements")
    axis.plot(days, band[0.5], label="median")
    axis.set(xlabel="day", ylabel=label)
axes[1].legend()
plt.show()
