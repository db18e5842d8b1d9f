"""The forms that rows take inside the library, and the one splitter."""
