"""Back-tests: forecasts at past dates, scored against what then happened."""
