"""The dataset and prediction types, the learner protocols, and the Kaplan-Meier estimator."""
