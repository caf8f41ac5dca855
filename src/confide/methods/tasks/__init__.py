"""The kinds of study. `methods.pipeline.TASKS` lists them."""
