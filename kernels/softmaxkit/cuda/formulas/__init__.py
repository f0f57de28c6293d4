"""Each operation, written once for every dtype and layout."""
