"""Coverage-guided fuzzing of the decoder and the C kernel. See README.md."""
