"""The posterior of the parameters, from unbiased estimates of their likelihood: by weights, or by chains."""
