"""What a run does with data: drawing, scoring, judging the draws and picturing them."""
