# %% [markdown]
# # Warfarin: from a CSV file to a report
#
# Thirty-two volunteers took one oral dose of warfarin. This cell stands in for your own data: it puts the
# study in a file, in a new folder.

# %%
import tempfile
from pathlib import Path

import numpy as np

import nlmeis as nl

folder = Path(tempfile.mkdtemp(prefix="warfarin_"))
nl.datasets.load("warfarin").to_csv(folder / "warfarin.csv", index=False, na_rep=".")

# %% [markdown]
# ## Read the file
#
# It holds concentrations (`cp`) and a clotting activity (`pca`). We keep the doses and the concentrations.

# %%
data = nl.read_data(folder / "warfarin.csv").query("DVID == 'cp'")
print(data.head())

# %% [markdown]
# ## A first model
#
# One compartment, first-order absorption after a lag, and an error with an additive and a proportional part.
# `outputs` names quantities that should appear in the tables.

# %%
ka, lag = nl.lognormal("ka", 1.0, sd=0.55), nl.lognormal("lag", 0.7)
cl, v = nl.lognormal("cl", 0.1), nl.lognormal("v", 10.0)


def warfarin(cl, v):
    cp = nl.compartments(cl=cl, v=v, ka=ka, lag=lag)
    observed = nl.parts.combined(cp, add=0.5, prop=0.1)
    return nl.Model(observed, outputs={"half_life": np.log(2) * v / cl})


base = warfarin(cl, v).fit(data)
print(base.summary())

# %% [markdown]
# The effect on volume rises with weight.

# %%
base.plot_effects(["WT", "AGE", "SEX"])

# %% [markdown]
# ## Add weight
#
# Allometric scaling costs no parameter. The second fit starts from the first.

# %%
size = nl.column("WT") / 70
weighted = warfarin(cl * size**0.75, v * size).fit(data, start=base)
print(nl.compare(base=base, weight=weighted))

# %% [markdown]
# ## Check it
#
# Doses differ between subjects, so the predictive check is prediction-corrected.

# %%
weighted.plot_gof()

# %%
weighted.plot_vpc(corrected=True)

# %% [markdown]
# These samples are the hardest to predict from their subject's other ones.

# %%
print(weighted.loo().nsmallest(3, "loo")[["ID", "TIME", "DV", "loo"]])

# %% [markdown]
# ## Keep it and report it
#
# The report is one page that needs no other file. The stored fit can make it again, here or with
# `nlmeis report`.

# %%
weighted.save(folder / "fit.nlmeis")
weighted.write_tables(folder)
weighted.report(folder / "report.html", title="Warfarin, with weight")
print(*sorted(folder.iterdir()), sep="\n")
