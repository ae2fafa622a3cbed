// Comes before every program.
