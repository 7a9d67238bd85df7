"""The steps from files to a dataset as functions of typed values, their caching, and the job runner."""
