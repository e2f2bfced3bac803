"""Training a world model on traces, in three stages: CPT, SFT on chosen reasoning, and GSPO."""
