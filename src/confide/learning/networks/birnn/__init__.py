"""A multi-task bidirectional RNN on the days of a window."""
