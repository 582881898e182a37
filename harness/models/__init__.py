"""The one interface that models meet, the models, and saved models."""
