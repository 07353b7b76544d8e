# %% [markdown]
# # Monitoring one patient
#
# A model from the literature and two samples are enough to forecast a patient's levels and choose the next
# dose. Nothing is fitted. The model resembles those of vancomycin, but its values are illustrations, and no
# advice.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import nlmeis as nl

cp = nl.compartments(
    cl=nl.lognormal("cl", 4.5, sd=0.35) * (nl.column("CRCL") / 100) ** 0.8,
    v=nl.lognormal("v", 35, sd=0.25) * nl.column("WT") / 70,
    q=7,
    vp=40,
)
model = nl.Model(nl.parts.combined(cp, add=1.0, prop=0.08))

# %% [markdown]
# The patient has had four infusions of 1,000 mg, and gave samples after the third and before the fourth.

# %%
patient = pd.DataFrame({"ID": [101], "WT": 82, "CRCL": 70})
samples = nl.regimen(1000, every=12, doses=4, duration=1, times=[27, 35.5], subjects=patient)
samples["DV"] = [None, 30.5, 21.0]


def course(amount, times=()):
    """The doses so far, and from 48 hours on this amount."""
    future = nl.regimen(amount, 12, doses=10, duration=1, start=48, times=times, subjects=patient)
    return pd.concat([samples.query("EVID == 1"), future]).sort_values("TIME", kind="stable")


# %% [markdown]
# ## The next dose
#
# The target is a daily area of 400 to 600 mg h/L, three days after the change. Without the samples, the
# model knows only the covariates.

# %%
amounts, target, window = [250, 500, 625, 750, 1000, 1250], {"AUC": (400, 600)}, (120, 144)
blind = model.choose_dose(course(1000), amounts, target, model.params, window)
choice = model.choose_dose(course(1000), amounts, target, model.params, window, given=samples)
print(choice.assign(without_samples=blind["probability"]).round(3))
dose = choice.query("best")["AMT"].item()

# %% [markdown]
# ## The forecast

# %%
forecast = model.predict(course(dose, np.arange(0, 144, 0.25)), given=samples)
figure, axis = plt.subplots(figsize=(8, 3.5), layout="constrained")
axis.fill_between("TIME", "IPRED_lower", "IPRED_upper", data=forecast, alpha=0.3, label="90% interval")
axis.plot("TIME", "IPRED", data=forecast, label="this patient")
axis.plot("TIME", "PRED", ":", color="grey", data=forecast, label="a typical one")
axis.plot("TIME", "DV", "o", color="black", data=samples, label="samples")
axis.set(xlabel="hours", ylabel="mg/L", title=f"{dose:g} mg every 12 hours from 48 hours on")
figure.legend(loc="outside lower center", ncols=4, frameon=False)
plt.show()

# %% [markdown]
# ## Would a simple rule do?
#
# Many wards scale the dose by the trough. Simulate that for 1,000 patients like this one: every second day
# the dose is scaled towards a trough of 15 mg/L, and held if the trough is above 30.


# %%
def by_trough(latest, history):
    scaled = latest["AMT"] * (15 / latest["DV"].clip(lower=1)).clip(0.5, 1.5)
    return np.where(latest["DV"] > 30, 0, 125 * np.round(scaled / 125))


visits = [48, 96, 144]
plan = nl.regimen(1000, every=12, doses=16, duration=1, times=[*visits, 192], subjects=patient)
trial = model.simulate(plan, replicates=1000, rule=by_trough, visits=visits)
troughs = trial.query("EVID == 0")
print(troughs["IPRED"].between(10, 20).groupby(troughs["TIME"]).mean().rename("share from 10 to 20 mg/L"))
