"""Calibration: a bounded sample of the rows, a recalibration fitted to it, and what that saves."""
