"""What is printed and drawn of models and results."""
