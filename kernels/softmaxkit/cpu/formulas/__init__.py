"""Each operation, written once for every dtype, vector width and layout."""
