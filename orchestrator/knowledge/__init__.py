"""What a profile knows: its memory, its skills, and the vault that it reads."""
