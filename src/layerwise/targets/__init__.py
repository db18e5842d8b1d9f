"""What is predicted: classes or a number. No other code computes with that difference."""
