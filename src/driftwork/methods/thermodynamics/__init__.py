"""Work, dissipation and maximum entropy."""
