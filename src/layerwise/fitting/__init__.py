"""The course of a supervised fit: spreading the labels, fine-tuning, and scoring held-out ones."""
