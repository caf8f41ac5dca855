"""The version of Confide. Every party of a run must have the same one."""

VERSION = "0.2.0"
