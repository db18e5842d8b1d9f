"""What is learned from rows without their labels: views, graphs and clusters."""
