"""The benchmark: a fixed suite of episodes, its tracks, resumable runs, results, reports and comparisons."""
