"""What a fitted model is: its records, how each is applied, and the stored schema."""
