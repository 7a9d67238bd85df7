"""From files to a prepared, audited and split cohort."""
