"""Knowledge bases: their documents, their indexes and their search."""
