"""What a run does with a density: drawing from it, judging the draws and picturing them."""
