"""`recipe=flow`. Only `recipe` and `covariates` know cohorts; the other modules take arrays."""
