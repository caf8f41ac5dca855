"""A report as a site makes it, from metrics alone."""

from confide.analyses.result import Result


def render(study, metrics):
    return Result(study, None, metrics).report()
