"""The vector environment of `gym.make_vec`: several environments per process, with observations in shared memory."""
