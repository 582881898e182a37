"""Remaining life from each unit's history of readings. docs/forecasting.md has the method."""
