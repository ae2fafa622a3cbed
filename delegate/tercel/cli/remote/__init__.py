"""`--remote`: the board's tercel runs the command on copies of the files, and its output is shown here."""
