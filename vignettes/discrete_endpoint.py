# %% [markdown]
# # A discrete endpoint: seizure counts
#
# Thall and Vail (1990) counted the seizures of 59 patients over four periods of two weeks, on progabide or
# placebo.

# %%
import matplotlib.pyplot as plt
import numpy as np

import nlmeis as nl

data = nl.datasets.load("epilepsy")
print(data.head())

# %% [markdown]
# Each patient has their own rate. A Poisson model says that this explains all the variation, and a negative
# binomial one lets the rate also fluctuate from period to period.

# %%
treated = nl.column("TRT")
rate = (
    nl.lognormal("rate", 5.0, sd=0.5)
    * (nl.column("BASE") / 22) ** nl.param("baseline", 1.0)
    * nl.param("rate_ratio", 1.0, lower=0) ** treated
)
fits = {
    "Poisson": nl.Model(nl.Poisson(rate)).fit(data),
    "negative binomial": nl.Model(nl.NegativeBinomial(rate, nl.param("dispersion", 0.1, lower=0))).fit(data),
}
print(fits["negative binomial"].lr_test(fits["Poisson"]))
print(fits["negative binomial"].summary())

# %% [markdown]
# Simulating shows what the Poisson model misses: a patient's counts vary more than it allows.


# %%
def within_patient_sd(table):
    return np.sqrt(table["DV"]).groupby([table["REPLICATE"], table["ID"]]).std().groupby("REPLICATE").mean()


figure, axis = plt.subplots(layout="constrained")
for name, fit in fits.items():
    axis.hist(within_patient_sd(fit.simulate(replicates=500)), 30, alpha=0.6, label=name)
axis.axvline(within_patient_sd(data.assign(REPLICATE=1)).item(), color="black", label="observed")
axis.set(xlabel="mean within-patient sd of the root of the count", ylabel="simulated studies")
axis.legend()
plt.show()
