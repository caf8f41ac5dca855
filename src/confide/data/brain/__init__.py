"""Brain imaging: NIfTI volumes, and regional time series."""
