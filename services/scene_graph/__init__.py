"""Scene graphs of people: generation by a vision-language model, parsing, repair and attributes."""
