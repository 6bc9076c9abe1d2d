"""From the samples as users give them to the rows that are factorized: scaling, projections and patches."""
