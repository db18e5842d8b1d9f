"""Arrays and tables to tensors, with one encoder for each kind of data; and labels to numbers."""
