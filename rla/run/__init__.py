"""One run's life, from claiming its directories to recording how it ended."""
