"""Arrays in, arrays out: networks, training and shipped weights."""
