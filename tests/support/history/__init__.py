"""Records what concurrent clients saw while things went wrong, and checks it against the promises.

`workload` makes the history, `faults` disturbs it, `checker` judges it and `run` joins them.
"""
