"""The statistics by which checks judge an instrument or an estimate."""
