"""Study files, search strategies, and verification in R."""
