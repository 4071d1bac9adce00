"""Success rates, failure classification, videos and reports for agents, and metrics for perception."""
