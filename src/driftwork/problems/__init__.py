"""What users bring: densities and the files that define them."""
