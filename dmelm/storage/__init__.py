"""Reading inputs, writing outputs and keeping finished work, as arrays and JSON only."""
