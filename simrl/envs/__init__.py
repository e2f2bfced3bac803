"""What answers a call, and the perturbations around it."""
