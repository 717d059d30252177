"""Each scorer adds columns to the samples, which the metrics then sum up."""
