"""Camera and robot drivers, safety checks, calibration, and device emulators."""
